// How a call's inputs get from the host to MLX, and its results back.
#pragma once

#include "engine/mlx/module/constants.h"

namespace mpsrun::lowering {

// They may read the host's memory in place, so the caller holds them until the results are evaluated, and asks for no
// others before that.
Arrays input_arrays(const std::vector<void*>& elements, const std::vector<Tensor>& tensors, Target target);

void wait_for(const Arrays& results, Target target);

// The result is evaluated, and in row-major order.
void copy_to_host(const Array& result, void* elements, Target target);

}  // namespace mpsrun::lowering
