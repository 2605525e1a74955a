#include "graph/plan/weighted.h"

#include <torch/csrc/jit/ir/constants.h>

#include "graph/ir/operator_kinds.h"

namespace mpsrun {

std::optional<Weighted> as_weighted(Node& node) {
  static const OperatorNames convolutions("conv1d conv2d conv3d convolution _convolution");
  const bool is_norm = node.kind() == c10::aten::layer_norm || node.kind() == c10::aten::rms_norm;
  const bool convolves = convolutions.has(node);
  if ((!is_norm && !convolves && !as_linear(node)) || !sizes_of(node.output())) return std::nullopt;
  const Value* transposed = named_input(node, "transposed");
  if (transposed && torch::jit::constant_as<bool>(transposed) != false) return std::nullopt;
  Weighted layer{&node, is_norm ? 2U : 1U, node.kind() != c10::aten::rms_norm};
  const auto weight = constant_tensor(node.input(layer.weight_input));
  if (!weight || !weight->has_storage() || (is_norm && weight->dim() != 1) ||
      weight->scalar_type() != dtype_of(node.output()))
    return std::nullopt;
  layer.weight = *weight;
  layer.feature_dimension = std::ssize(fixed_sizes(node.output())) - (convolves ? weight->dim() - 1 : 1);
  if (!layer.takes_bias) return layer;
  const Value* bias = node.input(layer.weight_input + 1);
  layer.bias = constant_tensor(bias);
  return layer.bias || bias->mustBeNone() ? std::optional(layer) : std::nullopt;
}

bool is_finite(const at::Tensor& tensor) { return tensor.isfinite().all().item<bool>(); }

void set_weight(const Weighted& layer, const at::Tensor& weight) {
  const torch::jit::WithInsertPoint before(layer.node);
  layer.node->replaceInput(layer.weight_input, insert_tensor(*layer.node->owningGraph(), weight));
}

void set_bias(const Weighted& layer, const at::Tensor& bias) {
  const torch::jit::WithInsertPoint before(layer.node);
  layer.node->replaceInput(layer.weight_input + 1, insert_tensor(*layer.node->owningGraph(), bias.contiguous()));
}

void drop_bias(const Weighted& layer) {
  const torch::jit::WithInsertPoint before(layer.node);
  layer.node->replaceInput(layer.weight_input + 1, layer.node->owningGraph()->insertConstant(c10::IValue()));
}

}  // namespace mpsrun
