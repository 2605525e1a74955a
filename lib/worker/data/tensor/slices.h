// Work on a large weight goes a slice at a time, so that its temporaries stay small.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace mpsrun {

inline constexpr int64_t elements_in_a_slice = int64_t{1} << 19U;

inline bool is_worth_slicing(const at::Tensor& tensor) { return tensor.numel() >= elements_in_a_slice / 8; }

// Views of a tensor that is not empty, in order along this dimension.
std::vector<at::Tensor> slices_of(const at::Tensor& tensor, int64_t dimension = 0);

// A copy on the CPU, with halves as float32, that is good until this thread asks for the next one.
at::Tensor widened_slice(const at::Tensor& slice);

}  // namespace mpsrun
