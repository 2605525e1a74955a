#include <ATen/ops/full.h>
#include <torch/csrc/jit/ir/constants.h>

#include "base/fingerprint.h"
#include "graph/plan/builder.h"
#include "graph/plan/rewrites.h"
#include "graph/plan/weighted.h"

namespace mpsrun {
namespace {

// input * scale + shift, where both are one number or vary along one dimension.
struct Affine {
  Value* input = nullptr;
  std::optional<at::Tensor> scale{};
  std::optional<at::Tensor> shift{};
  std::optional<int64_t> dimension{};
};

std::optional<Affine> batch_norm_as_affine(Node& node) {
  const auto mean = constant_tensor(node.input(3));
  const auto variance = constant_tensor(node.input(4));
  const auto epsilon = number_of(node.input(7));
  const auto is_known = [](const Value* value) { return value->mustBeNone() || constant_tensor(value); };
  if (!mean || !variance || !epsilon || torch::jit::constant_as<bool>(node.input(5)) != false ||
      !is_known(node.input(1)) || !is_known(node.input(2)))
    return std::nullopt;
  at::Tensor scale = variance->add(*epsilon).rsqrt();
  if (const auto weight = constant_tensor(node.input(1))) scale = scale.mul(*weight);
  at::Tensor shift = mean->mul(scale).neg();
  if (const auto bias = constant_tensor(node.input(2))) shift = shift.add(*bias);
  return Affine{node.input(0), scale, shift, 1};
}

std::optional<Affine> arithmetic_as_affine(Node& node, size_t side) {
  Affine affine{node.input(side)};
  const Value* other = node.input(1 - side);
  const Sizes sizes = fixed_sizes(node.output());
  if (sizes_of(affine.input) != sizes || dtype_of(affine.input) != dtype_of(node.output())) return std::nullopt;
  const auto number = number_of(other);
  const auto values = number ? at::full({}, *number, options_of(node.output())) : constant_tensor(other);
  if (!values || values->scalar_type() != dtype_of(node.output())) return std::nullopt;
  for (int64_t i = 0; i < values->dim(); ++i) {
    if (values->size(i) != 1 && std::exchange(affine.dimension, i + std::ssize(sizes) - values->dim()))
      return std::nullopt;
  }
  const at::Tensor flat = values->flatten();
  if (node.kind() == c10::aten::mul) affine.scale = flat;
  if (node.kind() == c10::aten::div) affine.scale = flat.reciprocal();
  if (node.kind() == c10::aten::add) affine.shift = flat;
  if (node.kind() == c10::aten::sub) affine.shift = flat.neg();
  return affine;
}

std::optional<Affine> as_affine(Node& node) {
  if (node.outputs().size() != 1 || !c10::isFloatingType(dtype_of(node.output()).value_or(at::kLong)))
    return std::nullopt;
  if (is_plain(&node, c10::aten::batch_norm)) return batch_norm_as_affine(node);
  const bool has_two_operands = node.inputs().size() == 2;
  const bool commutes = (is_plain(&node, c10::aten::mul) && has_two_operands) || is_unscaled(&node, c10::aten::add);
  if (!commutes && !(is_plain(&node, c10::aten::div) && has_two_operands) && !is_unscaled(&node, c10::aten::sub))
    return std::nullopt;
  return arithmetic_as_affine(node, commutes && constant_tensor(node.input(0)) ? 1 : 0);
}

// The dimension before a reshape that holds the same elements as this one after it.
std::optional<int64_t> dimension_before(const Node& reshape, int64_t dimension) {
  const Sizes before = fixed_sizes(reshape.input(0));
  const Sizes after = fixed_sizes(reshape.output());
  const int64_t outer = c10::multiply_integers(after.begin(), after.begin() + dimension);
  for (int64_t i = 0; i < std::ssize(before); ++i) {
    if (before[i] == after[dimension] && c10::multiply_integers(before.begin(), before.begin() + i) == outer) return i;
  }
  return std::nullopt;
}

// The same step, as it would be taken before the views that lead to it.
Affine before_views(Affine affine) {
  while (sole_reader(affine.input)) {
    Node* view = affine.input->node();
    if (const auto order = permutation_of(view)) {
      if (affine.dimension) affine.dimension = (*order)[*affine.dimension];
    } else if (is_plain(view, c10::aten::reshape)) {
      const auto earlier = affine.dimension ? dimension_before(*view, *affine.dimension) : std::nullopt;
      if (affine.dimension && !earlier) break;
      affine.dimension = earlier;
    } else if (!is_plain(view, c10::aten::contiguous)) {
      break;
    }
    affine.input = view->input(0);
  }
  return affine;
}

// A product of two 16-bit weights would be rounded before it is used. A weight of ones only takes the other's place.
bool would_round(const Weighted& layer, const Affine& affine) {
  if (layer.weight.element_size() >= 4) return false;
  return layer.bias || (affine.scale && (!affine.dimension || !layer.weight.eq(1).all().item<bool>()));
}

// The scale has one value, or one for each row. Nothing if there is no memory to spare for the result.
std::optional<at::Tensor> with_scaled_rows(const at::Tensor& weight, const at::Tensor& scale, WeightStore& store) {
  const at::Tensor values = scale.cpu().contiguous();
  const std::string name = "times " + fingerprint({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  return store.scaled(weight, name, [&](const at::Tensor& source) {
    Sizes column(source.dim(), 1);
    column.front() = -1;
    return source.mul(scale.reshape(column)).to(source.scalar_type());
  });
}

bool set_weights(const Weighted& layer, const std::optional<at::Tensor>& weight,
                 const std::optional<at::Tensor>& bias) {
  if (!weight || !is_finite(*weight) || (bias && !is_finite(*bias))) return false;
  set_weight(layer, *weight);
  if (bias) set_bias(layer, *bias);
  return true;
}

bool fold_into_layer_before(const Affine& affine, WeightStore& store) {
  const auto layer = sole_reader(affine.input) ? as_weighted(*affine.input->node()) : std::nullopt;
  if (!layer || affine.dimension.value_or(layer->feature_dimension) != layer->feature_dimension) return false;
  if ((affine.shift && !layer->takes_bias) || would_round(*layer, affine)) return false;
  const at::Tensor& weight = layer->weight;
  std::optional<at::Tensor> bias = layer->bias;
  if (affine.scale && bias) bias = bias->mul(*affine.scale);
  if (affine.shift) bias = bias ? bias->add(*affine.shift) : affine.shift->expand({weight.size(0)});
  return set_weights(*layer, affine.scale ? with_scaled_rows(weight, *affine.scale, store) : weight,
                     bias ? std::optional(bias->to(weight.scalar_type())) : std::nullopt);
}

bool fold_into_linear_after(const Affine& affine, const Value* result, WeightStore& store) {
  Node* reader = sole_reader(result);
  if (affine.dimension || affine.shift || !affine.scale || reader == nullptr || !as_linear(*reader)) return false;
  const auto layer = as_weighted(*reader);
  return layer && !would_round(*layer, affine) &&
         set_weights(*layer, with_scaled_rows(layer->weight, *affine.scale, store), layer->bias);
}

}  // namespace

bool fold_scales(Graph& graph, const RewriteContext& context) {
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    const std::optional<Affine> affine = as_affine(*node);
    if (!affine || (!fold_into_layer_before(before_views(*affine), context.weights) &&
                    !fold_into_linear_after(*affine, node->output(), context.weights)))
      continue;
    node->output()->replaceAllUsesWith(affine->input);
    node->destroy();
    changed = true;
  }
  return changed;
}

}  // namespace mpsrun
