// What the operators that run on the host cost.
#pragma once

#include "passes/placement.h"

namespace mpsrun {

using Shares = std::map<const Node*, double>;

// For each such node of the original program, its share of a call's time, with the copies around it. The device is
// synchronized after every operator, so the call is slower than a timed one.
Shares fallback_shares(const Placement& placement, const Device& device, const Stack& inputs);

// Each operator's share of a call that runs wholly on the CPU.
Shares cpu_shares(const Program& program, const Stack& inputs);

}  // namespace mpsrun
