// Apple's GPUs share the host's memory. On CUDA, MLX would move an array by a fault for each of its pages, which takes
// longer than a small model does.
#pragma once

#include "engine/mlx/module/constants.h"

namespace mpsrun::lowering {

// They are good until the next call from this thread.
Arrays copied_to_cuda(const std::vector<void*>& elements, const std::vector<Tensor>& tensors);

void copy_from_cuda(const Array& result, void* elements);

}  // namespace mpsrun::lowering
