// On NVIDIA's GPUs, PyTorch convolves float32 with 10 bits of mantissa, and multiplies other matrices with all 23.
// MLX has one setting for both.
#pragma once

#include "engine/mlx/module/primitives.h"

namespace mpsrun::lowering {

// Turns it on for the last convolution or product on the way to this result.
void allow_tf32(const Array& result);

}  // namespace mpsrun::lowering
