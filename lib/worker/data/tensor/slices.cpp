#include "data/tensor/slices.h"

#include <ATen/ExpandUtils.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "data/tensor/dtype.h"

namespace mpsrun {
namespace {

at::Tensor copied_into(at::Tensor& buffer, const at::Tensor& source, c10::ScalarType dtype) {
  const c10::InferenceMode inference;
  if (!buffer.defined() || buffer.scalar_type() != dtype || buffer.numel() < source.numel())
    buffer = at::empty({std::max(source.numel(), elements_in_a_slice)}, dtype);
  return buffer.as_strided(source.sizes(), at::infer_dense_strides(source.sizes(), source.strides())).copy_(source);
}

}  // namespace

std::vector<at::Tensor> slices_of(const at::Tensor& tensor, int64_t dimension) {
  const int64_t elements_at_each_index = tensor.numel() / tensor.size(dimension);
  return tensor.split(std::max<int64_t>(elements_in_a_slice / elements_at_each_index, 1), dimension);
}

// A copy from a device never casts as well: MPS has had faults in those that do both.
at::Tensor widened_slice(const at::Tensor& slice) {
  // glibc does not reuse an aligned block for the next one of its size, so new tensors would add up to the weight.
  thread_local at::Tensor as_it_is;
  thread_local at::Tensor wide;
  if (!is_half(slice)) return copied_into(wide, slice, slice.scalar_type());
  return copied_into(wide, slice.is_cpu() ? slice : copied_into(as_it_is, slice, slice.scalar_type()), at::kFloat);
}

}  // namespace mpsrun
