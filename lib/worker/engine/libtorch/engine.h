// libtorch's own kernels, called by its interpreter or replayed as a CUDA graph.
#pragma once

#include "engine/engine.h"

namespace mpsrun {

// A `portable` engine uses only what an Apple GPU has: no oneDNN, no cuDNN fusion and no replay.
std::unique_ptr<Engine> open_libtorch_engine(const Device& device, bool portable);

}  // namespace mpsrun
