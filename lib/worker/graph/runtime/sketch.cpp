#include "graph/runtime/sketch.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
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

// Nothing for an operator that has no meta kernel outside Python.
std::optional<Stack> meta_results(Node& node, const Stack& arguments) {
  Stack stack = map_tensors(arguments, as_meta);
  try {
    evaluate(node, stack);
    return stack;
  } catch (const std::exception&) {
    return std::nullopt;
  }
}

std::optional<Stack> sketched_results(Node& node, const Stack& arguments) {
  const std::vector<at::Tensor> operands = tensors_in(arguments);
  if (!is_operator(node) || std::ranges::none_of(operands, is_worth_sketching) ||
      !std::ranges::all_of(operands, is_plain_on_cpu))
    return std::nullopt;
  const bool only_writes_values = writes_to_input(node, 0) && !is_view(node) && node.outputs().size() == 1;
  if (only_writes_values && arguments[0].isTensor() && is_worth_sketching(operands[0])) return Stack{arguments[0]};
  if (!makes_new_tensors(node)) return std::nullopt;
  const std::optional<Stack> results = meta_results(node, arguments);
  const auto is_floating_meta = [](const at::Tensor& result) { return result.is_meta() && result.is_floating_point(); };
  if (!results || !std::ranges::all_of(tensors_in(*results), is_floating_meta)) return std::nullopt;
  return map_tensors(*results, blank_like);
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
