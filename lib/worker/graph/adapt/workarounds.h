// Keeps single operators away from what their kernels get wrong.
#pragma once

#include "graph/adapt/placement/device_analysis.h"
#include "protocol/options.h"
#include "protocol/report.h"

namespace mpsrun {

// A copy in which the operators of --contiguous-op get contiguous operands, and those of --float32-op compute in
// float32. Neighbours among the latter hand their results on without narrowing them. Learning which operands are
// in half takes `inputs` and a run on the CPU.
Program with_workarounds(const Program& program, const Stack* inputs, const Device& device,
                         const Workarounds& workarounds, Findings& findings);

// Each linear layer, plain or packed, gets its bias from an addition after it. Returns whether any had one.
bool separate_biases(Graph& graph);

// Adds the operators of --cpu-op to `constraints`, and returns them.
std::vector<const Node*> direct_to_host(const Program& program, const Stack& inputs, const Device& device,
                                        const Workarounds& workarounds, PlacementConstraints& constraints,
                                        Findings& findings);

// Whether the node is the cast back to half after an operator of --float32-op.
bool narrows_after_float32(const Node& node);

// For a node that --cpu-op names.
Finding requested_fallback(const Node& node);

}  // namespace mpsrun
