#include "graph/runtime/sketch.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/empty_strided.h>
#include <c10/util/strides.h>
#include <sys/mman.h>

#include "graph/ir/operator_kinds.h"
#include "graph/runtime/evaluate.h"

namespace mpsrun {
namespace {

// Less is computed sooner than it is mapped.
constexpr int64_t fewest_elements_to_sketch = 16'384;

at::Tensor blank_strided(at::IntArrayRef sizes, at::IntArrayRef strides, c10::ScalarType dtype) {
  const size_t bytes = at::detail::computeStorageNbytes(sizes, strides, c10::elementSize(dtype));
  if (bytes == 0) return at::empty_strided(sizes, strides, dtype);
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  const c10::Storage storage(c10::Storage::use_byte_size_t(), bytes,
                             c10::InefficientStdFunctionContext::makeDataPtr(
                                 memory, [bytes](void* start) { munmap(start, bytes); }, at::kCPU));
  return at::empty({0}, dtype).set_(storage, 0, sizes, strides);
}

bool is_worth_sketching(const at::Tensor& tensor) {
  return tensor.is_floating_point() && tensor.numel() >= fewest_elements_to_sketch;
}

bool is_plain_on_cpu(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized();
}

// A number stays, since it promotes in its own way.
at::Tensor as_meta(const at::Tensor& tensor) {
  if (tensor.dim() == 0) return tensor;
  return at::empty_strided(tensor.sizes(), tensor.strides(), tensor.options().device(at::kMeta));
}

// Its meta kernel is in Python. The CPU's lays its result out as the query is.
std::optional<Stack> sketched_attention(const std::vector<at::Tensor>& operands) {
  const at::Tensor& query = operands[0];
  const at::Tensor& value = operands[2];
  const bool is_plain = query.dim() == 4 && value.dim() == 4 && value.size(0) == query.size(0) &&
                        value.size(1) <= query.size(1) && value.size(3) == query.size(3);
  if (!is_plain) return std::nullopt;
  return Stack{blank_like(at::empty_like(as_meta(query)))};
}

// Nothing for an operator that has no meta kernel outside Python, that gives a view, or whose values may steer others.
std::optional<Stack> new_floating_results(Node& node, const Stack& arguments) {
  const Stack meta_arguments = map_tensors(arguments, as_meta);
  Stack results = meta_arguments;
  try {
    evaluate(node, results);
  } catch (const std::exception&) {
    return std::nullopt;
  }
  const auto is_new_and_floating = [operands = tensors_in(meta_arguments)](const c10::IValue& result) {
    if (!result.isTensor() || !result.toTensor().is_meta() || !result.toTensor().is_floating_point()) return false;
    return std::ranges::none_of(operands,
                                [&](const at::Tensor& operand) { return operand.is_alias_of(result.toTensor()); });
  };
  if (results.empty() || !std::ranges::all_of(results, is_new_and_floating)) return std::nullopt;
  return map_tensors(results, blank_like);
}

std::optional<Stack> sketched_results(Node& node, const Stack& arguments) {
  const std::vector<at::Tensor> operands = tensors_in(arguments);
  const bool is_large = is_packed_layer(node) || std::ranges::any_of(operands, is_worth_sketching);
  if (!is_operator(node) || !is_large || !std::ranges::all_of(operands, is_plain_on_cpu)) return std::nullopt;
  const bool only_writes_values = writes_to_input(node, 0) && !is_view(node) && node.outputs().size() == 1;
  if (only_writes_values && arguments[0].isTensor() && is_worth_sketching(operands[0])) return Stack{arguments[0]};
  if (node.schema().is_mutable()) return std::nullopt;
  if (node.kind() == c10::aten::scaled_dot_product_attention) return sketched_attention(operands);
  return new_floating_results(node, arguments);
}

}  // namespace

at::Tensor blank_tensor(at::IntArrayRef sizes, c10::ScalarType dtype) {
  return blank_strided(sizes, c10::contiguous_strides(sizes), dtype);
}

at::Tensor blank_like(const at::Tensor& tensor) {
  return blank_strided(tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

void sketch(Node& node, Stack& stack) {
  if (std::optional<Stack> results = sketched_results(node, stack)) {
    stack = std::move(*results);
  } else {
    evaluate(node, stack);
  }
}

}  // namespace mpsrun
