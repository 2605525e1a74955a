// Indices that come straight from an input, as tokens do, are checked on the host. That saves three kernels.
#pragma once

#include "engine/mlx/module/library.h"
#include "engine/mlx/module/primitives.h"

namespace mpsrun::lowering {

struct IndexBounds {
  size_t input = 0;  // Its position among the function's.
  int64_t lowest = 0;
  int64_t highest = 0;
  Violation violation;
};

// The position of the input that this array is, in whatever shape.
std::optional<size_t> input_behind(Array array, const Arrays& inputs);

// The tensor is of int32 or int64.
bool is_within(const IndexBounds& bounds, const Tensor& tensor, const void* elements);

}  // namespace mpsrun::lowering
