#include "graph/plan/movement.h"
#include "graph/plan/projections.h"
#include "graph/plan/rewrites.h"
#include "graph/plan/rotary.h"

namespace mpsrun {
namespace {

// Counted from the end: of (tokens, heads, features), and of (heads, tokens, features).
constexpr int64_t heads_after_tokens = -2;
constexpr int64_t heads_before_tokens = -3;

// A rotary embedding of the heads of a linear layer's result.
struct Rotated {
  Node* sum = nullptr;
  Rotary rotary;
  Node* projection = nullptr;
  Layer layer;
  at::Tensor positions;  // Of the elements of `rotary.x`, in the layer's result.
};

std::optional<Rotated> as_rotated(Node& sum) {
  const std::optional<Rotary> rotary = as_rotary(sum);
  if (!rotary) return std::nullopt;
  Node* source = rotary->x->node();
  while (moves_elements(source)) source = source->input(0)->node();
  const std::optional<Layer> layer = as_projection(*source);
  if (!layer || layer->weight.size(0) % fixed_sizes(rotary->x).back() != 0) return std::nullopt;
  const std::optional<Movement> movement = follow_elements(source->output(), rotary->x);
  if (!movement) return std::nullopt;
  return Rotated{&sum, *rotary, source, *layer, movement->positions};
}

Sizes split_into_heads(Sizes sizes, const Rotary& rotary) {
  const int64_t features = fixed_sizes(rotary.x).back();
  sizes.back() /= features;
  sizes.push_back(features);
  return sizes;
}

bool has_like_heads_along(const Rotated& rotated, int64_t axis) {
  const at::Tensor heads = positions_in(split_into_heads(fixed_sizes(rotated.projection->output()), rotated.rotary));
  const auto serves_all_heads = [&](const Value* table) {
    const Sizes sizes = fixed_sizes(table);
    return std::ssize(sizes) < -axis || sizes.end()[axis] == 1;
  };
  return heads.dim() >= -axis && rotated.positions.equal(heads.transpose(axis, heads_after_tokens)) &&
         serves_all_heads(rotated.rotary.cos) && serves_all_heads(rotated.rotary.sin);
}

// The axis along which their heads can be joined.
std::optional<int64_t> common_axis(const Rotated& first, const Rotated& second) {
  const auto identity_of = [](const Rotated& each) {
    return std::tuple(each.layer.input, each.rotary.cos, each.rotary.sin, each.rotary.pairs_neighbours);
  };
  if (identity_of(first) != identity_of(second)) return std::nullopt;
  for (const int64_t axis : {heads_before_tokens, heads_after_tokens}) {
    if (has_like_heads_along(first, axis) && has_like_heads_along(second, axis)) return axis;
  }
  return std::nullopt;
}

void rotate_together(Builder& builder, const Rotated& first, const Rotated& second, int64_t axis, WeightStore& store) {
  builder.move_before(*first.sum);
  const torch::jit::WithInsertPoint before(first.sum);
  Value* whole = insert_stacked({{first.projection, first.layer}, {second.projection, second.layer}}, store);
  Sizes sizes = split_into_heads(fixed_sizes(whole), first.rotary);
  Rotary rotary = first.rotary;
  rotary.x = builder.reshape(whole, sizes);
  if (axis != heads_after_tokens) {
    std::swap(sizes.end()[axis], sizes.end()[heads_after_tokens]);
    rotary.x = builder.call(c10::aten::transpose, {rotary.x, axis, heads_after_tokens}, sizes);
  }
  Value* both = insert_rotation(builder, rotary);
  const int64_t dimension = std::ssize(sizes) + axis;
  const int64_t first_heads = first.positions.size(axis);
  replace(first.sum->output(), builder.narrow(both, dimension, 0, first_heads));
  replace(second.sum->output(), builder.narrow(both, dimension, first_heads, second.positions.size(axis)));
}

}  // namespace

bool merge_rotated_projections(Graph& graph, const RewriteContext& context) {
  Builder builder(graph);
  std::optional<Rotated> waiting;
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    const std::optional<Rotated> rotated = as_rotated(*node);
    if (!rotated) continue;
    const std::optional<int64_t> axis = waiting ? common_axis(*waiting, *rotated) : std::nullopt;
    if (waiting && axis) {
      rotate_together(builder, *waiting, *rotated, *axis, context.weights);
      waiting.reset();
      changed = true;
    } else {
      waiting = rotated;
    }
  }
  return changed;
}

}  // namespace mpsrun
