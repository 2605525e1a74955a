// Keeps single operators away from what their kernels get wrong.
#pragma once

#include "passes/locations.h"
#include "protocol/job.h"
#include "protocol/report.h"

namespace mpsrun {

// A copy in which the operators of --contiguous-op get contiguous operands, and those of --float32-op compute in
// float32. Neighbours among the latter hand their results on without narrowing them. Learning which operands are
// in half takes `inputs` and a run on the CPU.
Program with_workarounds(const Program& program, const Stack* inputs, const Device& device, const Remedies& remedies,
                         Findings& findings);

// Adds the operators of --cpu-op to `directions`, and returns them.
std::vector<const Node*> direct_to_host(const Program& program, const Stack& inputs, const Device& device,
                                        const Remedies& remedies, Directions& directions, Findings& findings);

// Whether the node is the cast back to half after an operator of --float32-op.
bool narrows_after_float32(const Node& node);

// Whether the finding is of a fallback that the device needs, and not one that --cpu-op asks for.
bool is_forced_fallback(const Finding& finding);

}  // namespace mpsrun
