#include "graph/ir/deferred_weights.h"

#include <ATen/ops/empty_like.h>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "data/tensor/storage.h"
#include "graph/ir/own_nodes.h"

namespace mpsrun {
namespace {

struct Derivation {
  at::Tensor source;
  std::string name;
  TensorMap derive;
};

torch::jit::Operation make_computation(const Node* /*node*/) {
  return [](Stack& stack) { stack.back() = materialized(stack.back().toTensor()); };
}

bool holds_deferred_weight(const Node* node) { return is_deferred(constant_tensor(*node).value_or(at::Tensor())); }

}  // namespace

bool is_large_weight(const at::Tensor& tensor) {
  if (!tensor.defined()) return false;
  const bool has_codes = tensor.scalar_type() == at::kChar || tensor.scalar_type() == at::kByte;
  return (tensor.is_floating_point() || has_codes) && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         tensor.dim() >= 2 && tensor.numel() >= fewest_elements_of_large_weight &&
         tensor.is_non_overlapping_and_dense() && !tensor.requires_grad() && (!tensor.is_meta() || is_deferred(tensor));
}

at::Tensor deferred(const at::Tensor& source, c10::ScalarType dtype, const std::string& name, TensorMap derive) {
  const at::Tensor stand_in = at::empty_like(source, at::dtype(dtype).device(at::kMeta));
  attach(stand_in, nullptr, Derivation{source, name, std::move(derive)});
  return stand_in;
}

bool is_deferred(const at::Tensor& tensor) { return attached<Derivation>(tensor) != nullptr; }

at::Tensor materialized(const at::Tensor& tensor) {
  const Derivation* derivation = attached<Derivation>(tensor);
  return derivation != nullptr ? derivation->derive(materialized(derivation->source)) : tensor;
}

at::Tensor origin_of(const at::Tensor& tensor) {
  const Derivation* derivation = attached<Derivation>(tensor);
  return derivation != nullptr ? origin_of(derivation->source) : tensor;
}

std::string identity_of_weight(const at::Tensor& weight) {
  if (const Derivation* derivation = attached<Derivation>(weight))
    return concat(identity_of_weight(derivation->source), ", ", derivation->name);
  return concat(storage_of(weight), '+', weight.storage_offset(), ' ', describe_tensor(weight), weight.strides());
}

std::shared_ptr<Graph> computing_deferred_weights(const std::shared_ptr<Graph>& graph) {
  static const c10::Symbol kind = own_node_kind("mpsrun::compute_weight", make_computation);
  if (std::ranges::none_of(all_nodes(*graph), holds_deferred_weight)) return graph;
  std::shared_ptr<Graph> copy = graph->copy();
  for (Node* node : all_nodes(*copy)) {
    if (!holds_deferred_weight(node)) continue;
    for (const torch::jit::Use& use : torch::jit::use_list(node->output()->uses()))
      use.user->replaceInput(use.offset, copy->create(kind, {node->output()})->insertBefore(use.user)->output());
  }
  return copy;
}

}  // namespace mpsrun
