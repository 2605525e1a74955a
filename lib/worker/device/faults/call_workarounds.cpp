#include "device/faults/call_workarounds.h"

#include <ATen/TensorIterator.h>
#include <ATen/ops/empty_strided.h>

#include "base/text.h"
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

// A meta tensor with the sizes and strides that libtorch gives an elementwise result of these operands.
at::Tensor layout_of_result(const c10::FunctionSchema& schema, const torch::jit::Stack& arguments) {
  at::TensorIteratorConfig operands;
  operands.add_owned_output(at::Tensor());
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!arguments[i].isTensor() || schema.arguments()[i].is_out()) continue;
    const at::Tensor& operand = arguments[i].toTensor();
    operands.add_owned_input(at::empty_strided(operand.sizes(), operand.strides(), at::device(at::kMeta)));
  }
  return operands.build().output();
}

// The result keeps the strides that it would have had, since they decide whether a later reshape is a view.
void call_elementwise(const c10::OperatorHandle& op, torch::jit::Stack& stack, const torch::jit::Stack& arguments) {
  const c10::FunctionSchema& schema = op.schema();
  const at::Tensor layout = layout_of_result(schema, arguments);
  if (schema.arguments().back().is_out() && arguments.back().toTensor().sizes() != layout.sizes())
    arguments.back().toTensor().resize_(layout.sizes()).as_strided_(layout.sizes(), layout.strides());
  call_converted(op, stack, [](const at::Tensor& tensor) { return tensor.contiguous(); });
  const at::Tensor result = stack.back().toTensor();
  if (!schema.is_mutable() && !layout.is_contiguous())
    stack.back() = at::empty_strided(layout.sizes(), layout.strides(), result.options()).copy_(result);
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
  } else if (op.hasTag(at::Tag::pointwise) || schema.name() == "aten::where") {
    call_elementwise(op, stack, arguments);
  } else if (contains(schema.name(), "conv")) {
    call_converted(op, stack,
                   [](const at::Tensor& tensor) { return tensor.contiguous(tensor.suggest_memory_format()); });
  } else {
    call_converted(op, stack, [](const at::Tensor& tensor) { return tensor.contiguous(); });
  }
}

}  // namespace mpsrun
