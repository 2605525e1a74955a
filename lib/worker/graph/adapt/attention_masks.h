// Keeps an attention's mask from overflowing on MPS.
#pragma once

#include "device/device.h"
#include "graph/ir/program.h"

namespace mpsrun {

// A copy in which no finite mask is lower than MPS can take. A key that it hides has no weight either way, and a row
// that it closes as a whole has even weights, as on the CPU.
Program with_safe_masks(const Program& program, const Device& device, Findings& findings);

// Where a plain move, which lacks that repair, may be silently wrong for these inputs.
Findings find_unsafe_masks(const Program& program, const Device& device, const Stack& inputs);

}  // namespace mpsrun
