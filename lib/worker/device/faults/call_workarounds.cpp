#include "device/faults/call_workarounds.h"

#include <ATen/ops/empty_like.h>

#include "data/tensor/dtype.h"

namespace mpsrun {
namespace {

using mps_rules::Workaround;

// What the operator writes to a converted operand is written back.
void call_converted(const c10::OperatorHandle& op, torch::jit::Stack& stack, at::Tensor (*convert)(const at::Tensor&)) {
  const std::vector<c10::Argument>& parameters = op.schema().arguments();
  const size_t first = stack.size() - parameters.size();
  std::vector<std::pair<at::Tensor, at::Tensor>> written;
  for (size_t i = 0; i < parameters.size(); ++i) {
    c10::IValue& argument = stack[first + i];
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    const at::Tensor original = argument.toTensor();
    const at::Tensor converted = convert(original);
    argument = converted;
    const bool is_written = parameters[i].alias_info() != nullptr && parameters[i].alias_info()->isWrite();
    if (is_written && !converted.is_same(original)) written.emplace_back(original, converted);
  }
  op.callBoxed(stack);
  for (const auto& [original, converted] : written) {
    original.copy_(converted);
    for (size_t i = first; i < stack.size(); ++i) {
      if (stack[i].isTensor() && stack[i].toTensor().is_same(converted)) stack[i] = original;
    }
  }
}

// An elementwise result has the order of dimensions of its first whole operand, on which a later view may rely.
at::Tensor laid_out_like(const at::Tensor& result, const torch::jit::Stack& arguments) {
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor()) continue;
    const at::Tensor& operand = argument.toTensor();
    if (operand.sizes() != result.sizes() || std::ranges::count(operand.strides(), 0) > 0) continue;
    at::Tensor alike = at::empty_like(operand, result.options());
    return alike.is_contiguous() ? result : alike.copy_(result);
  }
  return result;
}

}  // namespace

void call_with_workaround(Workaround workaround, const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const c10::FunctionSchema& schema = op.schema();
  const size_t first = stack.size() - schema.arguments().size();
  const torch::jit::Stack arguments = torch::jit::last(stack, schema.arguments().size()).vec();
  if (workaround == Workaround::SeparateBias) {
    stack[first + 2] = c10::IValue();
    op.callBoxed(stack);
    stack[first].toTensor().add_(arguments[2].toTensor());
  } else if (workaround == Workaround::Float32) {
    call_converted(op, stack,
                   [](const at::Tensor& tensor) { return is_half(tensor) ? tensor.to(at::kFloat) : tensor; });
    stack[first] = stack[first].toTensor().to(arguments[0].toTensor().scalar_type());
  } else {
    call_converted(op, stack, [](const at::Tensor& tensor) { return tensor.contiguous(); });
    if (op.hasTag(at::Tag::pointwise) && !schema.is_mutable())
      stack[first] = laid_out_like(stack[first].toTensor(), arguments);
  }
}

}  // namespace mpsrun
