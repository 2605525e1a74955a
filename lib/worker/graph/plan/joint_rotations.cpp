#include <ATen/ops/cat.h>
#include <ATen/ops/ones.h>
#include <torch/csrc/jit/ir/constants.h>

#include "data/tensor/nested.h"
#include "graph/plan/guards.h"
#include "graph/plan/movement.h"
#include "graph/plan/rewrites.h"
#include "graph/plan/rotary.h"

namespace mpsrun {
namespace {

// Counted from the end: of (tokens, heads, features), and of (heads, tokens, features).
constexpr int64_t heads_after_tokens = -2;
constexpr int64_t heads_before_tokens = -3;

// Heads that are cut from a tensor, perhaps normed, and then rotated in all their features or in the first ones.
struct Rotated {
  Value* result = nullptr;
  Rotary rotary;
  Value* source = nullptr;
  at::Tensor positions{};  // In the source, of the elements of the heads.
  Node* norm = nullptr;

  int64_t features() const { return positions.size(-1); }
};

// Where they lie in a row of the source, in features.
struct HeadRange {
  int64_t start = 0;
  int64_t end = 0;
  int64_t stride = 0;
};

Value* before_moves(Value* value) {
  while (moves_elements(value->node())) value = value->node()->input(0);
  return value;
}

// Of cat([rotated, rest], -1). Null if the value goes elsewhere.
Node* concatenation_after(const Value* rotated) {
  const Node* list = sole_reader(rotated);
  if (list == nullptr || list->kind() != c10::prim::ListConstruct || list->inputs().size() != 2 ||
      list->input(0) != rotated)
    return nullptr;
  Node* cat = sole_reader(list->output());
  if (cat == nullptr || cat->kind() != c10::aten::cat || !sizes_of(cat->output())) return nullptr;
  const bool adds_features = fixed_sizes(cat->output()).back() > fixed_sizes(rotated).back();
  return adds_features ? cat : nullptr;
}

bool is_norm_of_each_head(const Node* node, const at::Tensor& positions) {
  if (!is_plain(node, c10::aten::rms_norm)) return false;
  const int64_t features = positions.size(-1);
  const at::Tensor weight = constant_tensor(node->input(2)).value_or(at::Tensor());
  const at::Tensor starts = positions.narrow(-1, 0, 1).sub(1);
  const bool heads_are_its_rows = starts.ge(0).logical_and(starts.remainder(features).eq(0)).all().item<bool>() &&
                                  positions.equal(starts.add(positions_in({features})));
  return heads_are_its_rows && weight.defined() && weight.sizes() == Sizes{features} &&
         weight.scalar_type() == dtype_of(node->input(0)) && torch::jit::toIValue(node->input(3));
}

std::optional<Rotated> as_rotated(Node& sum) {
  const std::optional<Rotary> rotary = as_rotary(sum);
  if (!rotary) return std::nullopt;
  Rotated rotated{sum.output(), *rotary, before_moves(rotary->x)};
  const std::optional<Movement> to_rotated = follow_elements(rotated.source, rotary->x);
  if (!to_rotated || to_rotated->positions.numel() == 0) return std::nullopt;
  rotated.positions = to_rotated->positions;
  if (Node* cat = concatenation_after(sum.output())) {
    if (const auto to_rest = follow_elements(rotated.source, cat->input(0)->node()->input(1))) {
      rotated.result = cat->output();
      rotated.positions = at::cat({rotated.positions, to_rest->positions}, -1);
    }
  }
  if (Node* norm = rotated.source->node(); is_norm_of_each_head(norm, rotated.positions)) {
    rotated.norm = norm;
    rotated.source = before_moves(norm->input(0));
    const std::optional<Movement> to_norm = follow_elements(rotated.source, norm->input(0));
    if (!to_norm) return std::nullopt;
    rotated.positions = to_norm->positions.take(rotated.positions.sub(1).to(at::kLong));
  }
  return fixed_sizes(rotated.source).empty() ? std::nullopt : std::optional(rotated);
}

bool serves_all_heads(const Value* table, int64_t axis) {
  const Sizes sizes = fixed_sizes(table);
  return std::ssize(sizes) < -axis || sizes.end()[axis] == 1;
}

// The source as one row for each token.
Sizes rows_of(const Rotated& rotated, int64_t axis) {
  Sizes sizes = rotated.positions.transpose(axis, heads_after_tokens).sizes().vec();
  sizes.pop_back();
  sizes.back() = fixed_sizes(rotated.source).back();
  return sizes;
}

std::optional<HeadRange> heads_along(const Rotated& rotated, int64_t axis) {
  if (rotated.positions.dim() < -axis || !serves_all_heads(rotated.rotary.cos, axis) ||
      !serves_all_heads(rotated.rotary.sin, axis))
    return std::nullopt;
  const at::Tensor heads = rotated.positions.transpose(axis, heads_after_tokens);
  const auto start_of = [&](int64_t head) { return heads.select(-2, head).flatten()[0].item<int64_t>() - 1; };
  const int64_t features = rotated.features();
  const HeadRange range{start_of(0), start_of(-1) + features,
                        heads.size(-2) > 1 ? start_of(1) - start_of(0) : features};
  const Sizes rows = rows_of(rotated, axis);
  const bool lies_in_a_row = range.start >= 0 && range.start + features <= range.end && range.end <= rows.back() &&
                             c10::multiply_integers(rows) == c10::multiply_integers(fixed_sizes(rotated.source));
  if (!lies_in_a_row || range.stride <= 0 || range.stride % features != 0) return std::nullopt;
  const at::Tensor wanted = positions_in(rows).slice(-1, range.start, range.end).unfold(-1, features, range.stride);
  return heads.equal(wanted) ? std::optional(range) : std::nullopt;
}

bool are_treated_alike(const Rotated& first, const Rotated& second) {
  const auto treatment_of = [](const Rotated& each) {
    const std::string epsilon =
        each.norm ? exact_text(torch::jit::toIValue(each.norm->input(3)).value_or(c10::IValue())) : "no norm";
    return std::tuple(each.source, each.features(), each.rotary.cos, each.rotary.sin, each.rotary.pairs_neighbours,
                      epsilon);
  };
  return treatment_of(first) == treatment_of(second);
}

// Works on all heads from the first of either to the last, which may take in some of the values'.
class JointRotation {
 public:
  static std::optional<JointRotation> of(const Rotated& first, const Rotated& second, int64_t axis) {
    const std::optional<HeadRange> one = heads_along(first, axis);
    const std::optional<HeadRange> other = heads_along(second, axis);
    if (!one || !other || rows_of(first, axis) != rows_of(second, axis) ||
        (one->start - other->start) % first.features() != 0)
      return std::nullopt;
    const JointRotation joint({{{first, *one}, {second, *other}}}, axis);
    return joint.has_distinct_and_close_heads() ? std::optional(joint) : std::nullopt;
  }

  void insert(Builder& builder) const {
    const Rotated& first = parts_.front().rotated;
    builder.move_before(*first.result->node());
    Sizes sizes = rows_of(first, axis_);
    Value* span =
        builder.narrow(builder.reshape(first.source, sizes), std::ssize(sizes) - 1, start_, heads_ * features_);
    sizes.back() = heads_;
    sizes.push_back(features_);
    Value* heads = builder.reshape(span, sizes);
    if (first.norm != nullptr) heads = insert_norm(builder, heads);
    if (axis_ != heads_after_tokens) {
      std::swap(sizes.end()[axis_], sizes.end()[heads_after_tokens]);
      heads = builder.call(c10::aten::transpose, {heads, axis_, heads_after_tokens}, sizes);
    }
    Value* all = insert_rotation_of_first_features(builder, heads, first.rotary);
    for (const Part& part : parts_) {
      const HeadRange own = in_heads(part.range);
      Value* result = part.rotated.result;
      replace(result,
              builder.call(c10::aten::slice, {all, axis_, own.start, own.end, own.stride}, fixed_sizes(result)));
    }
  }

 private:
  struct Part {
    Rotated rotated;
    HeadRange range;
  };

  JointRotation(const std::array<Part, 2>& parts, int64_t axis)
      : parts_(parts),
        axis_(axis),
        features_(parts[0].rotated.features()),
        start_(std::min(parts[0].range.start, parts[1].range.start)),
        heads_((std::max(parts[0].range.end, parts[1].range.end) - start_) / features_) {}

  HeadRange in_heads(const HeadRange& range) const {
    return {(range.start - start_) / features_, (range.end - start_) / features_, range.stride / features_};
  }

  bool has_distinct_and_close_heads() const {
    std::set<int64_t> wanted;
    for (const Part& part : parts_) {
      const HeadRange own = in_heads(part.range);
      for (int64_t head = own.start; head < own.end; head += own.stride) {
        if (!wanted.insert(head).second) return false;
      }
    }
    return heads_ <= 2 * std::ssize(wanted);
  }

  // The two norms have weights of their own, so those follow as a product. MPS fuses only a norm that has a weight.
  Value* insert_norm(Builder& builder, Value* heads) const {
    const at::TensorOptions options = options_of(heads);
    const at::Tensor weights = at::ones({heads_, features_}, options.device(at::kCPU));
    const Sizes sizes = fixed_sizes(heads);
    Value* ones = builder.constant(at::ones({features_}, options));
    Value* epsilon = parts_.front().rotated.norm->input(3);
    Value* normed = builder.call(c10::aten::rms_norm, {heads, Sizes{features_}, ones, epsilon}, sizes);
    for (const auto& [rotated, range] : parts_) {
      const HeadRange own = in_heads(range);
      const at::Tensor weight = constant_tensor(rotated.norm->input(2)).value_or(at::Tensor());
      weights.slice(0, own.start, own.end, own.stride).copy_(weight.cpu());
      require_same_bounds(*normed->node(), *rotated.norm);
    }
    return builder.call(c10::aten::mul, {normed, builder.constant(weights.to(options))}, sizes);
  }

  Value* insert_rotation_of_first_features(Builder& builder, Value* heads, Rotary rotary) const {
    const int64_t rotated = fixed_sizes(rotary.x).back();
    const int64_t last = std::ssize(fixed_sizes(heads)) - 1;
    rotary.x = rotated == features_ ? heads : builder.narrow(heads, last, 0, rotated);
    Value* result = insert_rotation(builder, rotary);
    if (rotated == features_) return result;
    return builder.concatenate(result, builder.narrow(heads, last, rotated, features_ - rotated), last);
  }

  std::array<Part, 2> parts_;
  int64_t axis_;
  int64_t features_;
  int64_t start_;
  int64_t heads_;
};

std::optional<JointRotation> joint_rotation_of(const Rotated& a, const Rotated& b) {
  if (!are_treated_alike(a, b)) return std::nullopt;
  const bool is_in_order = a.result->node()->isBefore(b.result->node());
  const auto along = [&](int64_t axis) { return JointRotation::of(is_in_order ? a : b, is_in_order ? b : a, axis); };
  const std::optional<JointRotation> heads_first = along(heads_before_tokens);
  return heads_first ? heads_first : along(heads_after_tokens);
}

}  // namespace

bool join_rotations(Graph& graph) {
  Builder builder(graph);
  std::optional<Rotated> waiting;
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    const std::optional<Rotated> rotated = as_rotated(*node);
    if (!rotated) continue;
    const std::optional<JointRotation> joint = waiting ? joint_rotation_of(*waiting, *rotated) : std::nullopt;
    if (joint) joint->insert(builder);
    waiting = joint ? std::nullopt : rotated;
    changed = changed || joint;
  }
  return changed;
}

}  // namespace mpsrun
