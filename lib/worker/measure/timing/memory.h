// How much memory a call's tensors take.
#pragma once

#include "device/device.h"
#include "graph/ir/program.h"

namespace mpsrun {

// The weights, and the most that inputs and results hold at once. What kernels use inside is not seen.
int64_t peak_tensor_bytes(const Program& program, const Device& device, const Stack& inputs);

}  // namespace mpsrun
