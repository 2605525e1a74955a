// How a call's inputs get from the host to MLX, and its results back.
#pragma once

#include "lowering/constants.h"

namespace mpsrun::lowering {

// It may read the host's memory in place, so the caller holds it until the results are evaluated.
Array input_array(void* elements, const Tensor& tensor, Target target);

// The result is evaluated, and in row-major order.
void copy_to_host(const Array& result, void* elements, Target target);

}  // namespace mpsrun::lowering
