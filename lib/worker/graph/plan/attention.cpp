#include <ATen/ExpandUtils.h>
#include <ATen/ops/zeros.h>

#include "graph/plan/attention_pattern.h"
#include "graph/plan/builder.h"
#include "graph/plan/guards.h"
#include "graph/plan/rewrites.h"

namespace mpsrun {
namespace {

// Below this, a row is masked as a whole. Softmax then gives NaN or even weights, and fused kernels may give zeros.
constexpr double mask_limit = 5000;

// A larger mask costs more to spread over the batch than the kernels that fusing saves.
constexpr int64_t most_spread_mask_elements = int64_t{1} << 24U;

// Fused kernels take batch x heads x rows x columns, and MPS's throws on a higher rank.
Sizes batch_and_heads(const Attention& attention) {
  for (const Sizes& sizes : {fixed_sizes(attention.queries), attention.score_sizes}) {
    if (sizes.size() == 4) return {sizes[0], sizes[1]};
  }
  const Sizes& sizes = attention.score_sizes;
  const int64_t heads = sizes.size() > 2 ? sizes.end()[-3] : 1;
  return {c10::multiply_integers(sizes.begin(), sizes.end() - 2) / heads, heads};
}

// These leading sizes, with the matrices of `sizes`.
Sizes with_matrices(Sizes leading, const Sizes& sizes) {
  leading.insert(leading.end(), sizes.end() - 2, sizes.end());
  return leading;
}

Sizes with_rank(Sizes sizes, size_t rank) {
  sizes.insert(sizes.begin(), rank - sizes.size(), 1);
  return sizes;
}

class Fuser {
 public:
  explicit Fuser(Graph& graph) : builder_(graph) {}

  bool fuse(const Attention& attention) {
    builder_.move_before(*attention.result);
    const Sizes leading = batch_and_heads(attention);
    Value* mask = nullptr;
    for (const Mask& part : attention.masks) {
      Value* next = regrouped(part, leading, attention.queries);
      if (next == nullptr) return false;
      mask = mask ? builder_.call(c10::aten::add, {mask, next}, at::infer_size(fixed_sizes(mask), fixed_sizes(next)))
                  : next;
    }
    const auto known_mask = mask ? constant_tensor(mask) : std::nullopt;
    if (known_mask && !known_mask->cpu().amax(-1).abs().le(mask_limit).all().item<bool>()) return false;

    const auto in_heads = [&](Value* value) {
      return builder_.reshape(value, with_matrices(leading, fixed_sizes(value)));
    };
    Value* keys = in_heads(attention.keys);
    if (attention.keys_are_transposed) {
      const Sizes sizes = fixed_sizes(keys);
      keys = builder_.call(c10::aten::transpose, {keys, 2, 3}, {sizes[0], sizes[1], sizes[3], sizes[2]});
    }
    Value* fused = insert_attention(attention, {in_heads(attention.queries), keys, in_heads(attention.values)}, mask);
    const Sizes sizes = fixed_sizes(attention.result->output());
    fused->setType(
        attention.result->output()->type()->expectRef<c10::TensorType>().withSizes(with_matrices(leading, sizes)));
    require_exactness(*fused->node(), attention, mask && !known_mask);
    replace(attention.result->output(), builder_.reshape(fused, sizes));
    return true;
  }

  // scaled_dot_product_attention would do that in each layer.
  void make_mask_additive(Node& attention) {
    builder_.move_before(attention);
    attention.replaceInput(3, additive(attention.input(3), true, attention.input(0)));
  }

 private:
  Value* additive(Value* bools, bool true_is_open, const Value* like) {
    auto& [open, closed] = fills_[dtype_of(like)];
    if (open == nullptr) {
      const at::Tensor zero = at::zeros({}, options_of(like));
      const torch::jit::WithInsertPoint start(*bools->owningGraph()->nodes().begin());
      open = insert_tensor(*bools->owningGraph(), zero);
      closed = insert_tensor(*bools->owningGraph(), zero.sub(HUGE_VAL));
    }
    return builder_.call(c10::aten::where, {bools, true_is_open ? open : closed, true_is_open ? closed : open},
                         fixed_sizes(bools));
  }

  // Null if that would take too much memory.
  Value* regrouped(const Mask& mask, const Sizes& leading, const Value* like) {
    Value* values = dtype_of(mask.values) == at::kBool ? additive(mask.values, mask.true_is_open, like) : mask.values;
    const Sizes own = with_rank(fixed_sizes(values), mask.score_sizes.size());
    const Sizes batch(mask.score_sizes.begin(), mask.score_sizes.end() - 2);
    if (batch == leading) return builder_.reshape(values, own);
    if (c10::multiply_integers(own.begin(), own.end() - 2) == 1)
      return builder_.reshape(values, with_matrices({1, 1}, own));
    const Sizes spread = with_matrices(batch, own);
    if (c10::multiply_integers(spread) > most_spread_mask_elements) return nullptr;
    return builder_.reshape(builder_.call(c10::aten::expand, {values, spread}, spread), with_matrices(leading, own));
  }

  static Value* insert_attention(const Attention& attention, std::vector<Value*> inputs, Value* mask) {
    Graph& graph = *attention.result->owningGraph();
    const torch::jit::WithInsertPoint before(attention.result);
    Value* no = graph.insertConstant(false);
    inputs.insert(inputs.end(), {mask ? mask : graph.insertConstant(c10::IValue()), graph.insertConstant(0.0), no,
                                 graph.insertConstant(attention.scale), no});
    return insert_like(*attention.result, c10::aten::scaled_dot_product_attention, inputs);
  }

  // It is exact while no score overflows or comes near a fill, all operands are finite, and no row is masked as a
  // whole.
  static void require_exactness(Node& fused, const Attention& attention, bool has_unknown_mask) {
    const auto width = static_cast<double>(fixed_sizes(fused.input(0)).back());
    const double largest_score = std::min(safe_magnitude(fused.output()), attention.least_fill / 2) - mask_limit;
    const double most = std::sqrt(largest_score / (std::max(width, 1.0) * attention.largest_scale));
    require_bounded(fused, 0, most);
    require_bounded(fused, 1, most);
    require_bounded(fused, 2, safe_magnitude(fused.input(2)));
    if (has_unknown_mask) require_bounded_row_maxima(fused, 3, mask_limit);
    set_averaged_input(fused, 2);
  }

  Builder builder_;
  std::map<std::optional<c10::ScalarType>, std::pair<Value*, Value*>> fills_;  // Zero and minus infinity.
};

}  // namespace

bool scale_in_attention(Graph& graph) {
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    Value* scale = is_plain(node, c10::aten::scaled_dot_product_attention) ? named_input(*node, "scale") : nullptr;
    if (scale == nullptr || number_of(scale) != 1.0) continue;
    Value* queries = node->input(0);
    const double usual_scale = 1 / std::sqrt(static_cast<double>(fixed_sizes(queries).back()));
    const auto only_moves = [](const Node* view) {
      return permutation_of(view) || is_plain(view, c10::aten::reshape) || is_plain(view, c10::aten::contiguous);
    };
    while (sole_reader(queries) != nullptr && only_moves(queries->node())) queries = queries->node()->input(0);
    Node* scaling = queries->node();
    const bool is_own_factor = sole_reader(queries) != nullptr && is_plain(scaling, c10::aten::mul) &&
                               scaling->inputs().size() == 2 && dtype_of(scaling->input(0)) == dtype_of(queries);
    if (!is_own_factor || number_of(scaling->input(1)) != usual_scale) continue;
    const torch::jit::WithInsertPoint before(node);
    node->replaceInput(node->schema().argumentIndexWithName("scale").value_or(0), graph.insertConstant(usual_scale));
    queries->replaceAllUsesWith(scaling->input(0));
    changed = true;
  }
  return changed;
}

bool fuse_attention(Graph& graph) {
  Fuser fuser(graph);
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    if (const auto attention = attention_around(node)) {
      changed = fuser.fuse(*attention) || changed;
    } else if (is_plain(node, c10::aten::scaled_dot_product_attention) && sizes_of(node->input(3)) &&
               dtype_of(node->input(3)) == at::kBool) {
      fuser.make_mask_additive(*node);
      changed = true;
    }
  }
  return changed;
}

}  // namespace mpsrun
