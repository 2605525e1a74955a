#include "engine/mlx/module/readers.h"

namespace mpsrun::lowering {

std::vector<Tensor> operands_of(const Operation& operation) {
  std::vector<Tensor> operands;
  for (const Argument& argument : operation.arguments) {
    if (const auto* tensor = std::get_if<Tensor>(&argument.value)) operands.push_back(*tensor);
    if (!std::holds_alternative<TensorList>(argument.value)) continue;
    for (const std::optional<Tensor>& item : std::get<TensorList>(argument.value)) {
      if (item) operands.push_back(*item);
    }
  }
  return operands;
}

Readers::Readers(const Trace& trace) {
  for (const Operation& operation : trace.operations) {
    for (const Tensor& operand : operands_of(operation)) {
      if (!operand.constant) by_id_[operand.id].push_back(&operation);
    }
  }
  for (const Tensor& output : trace.outputs) by_id_[output.id].push_back(nullptr);
}

std::vector<const Operation*> Readers::of(const Tensor& tensor) const {
  const auto found = by_id_.find(tensor.id);
  return tensor.constant || found == by_id_.end() ? std::vector<const Operation*>() : found->second;
}

}  // namespace mpsrun::lowering
