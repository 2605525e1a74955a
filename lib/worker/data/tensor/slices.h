// Work on a large weight goes a slice at a time, so that its temporaries stay small.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>

namespace mpsrun {

inline constexpr int64_t elements_in_a_slice = int64_t{1} << 19U;

// Views of a tensor that is not empty, in order along this dimension.
inline std::vector<at::Tensor> slices_of(const at::Tensor& tensor, int64_t dimension = 0) {
  const int64_t elements_at_each_index = tensor.numel() / tensor.size(dimension);
  return tensor.split(std::max<int64_t>(elements_in_a_slice / elements_at_each_index, 1), dimension);
}

}  // namespace mpsrun
