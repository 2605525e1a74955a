// Replaces operators that a device lacks by exact equivalents that it has.
#pragma once

#include "device/device.h"
#include "graph/ir/program.h"

namespace mpsrun {

// A copy without the fused transformer operators, where MPS's rules hold, and without oneDNN's, on any GPU.
Program with_equivalents(const Program& program, const Device& device, Findings& findings);

}  // namespace mpsrun
