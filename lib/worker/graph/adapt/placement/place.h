// Moves all of a program to a device.
#pragma once

#include "graph/adapt/placement/device_analysis.h"
#include "graph/runtime/weight_store.h"

namespace mpsrun {

struct PlacedProgram {
  Program program;
  std::unordered_map<const Node*, const Node*> origin;   // For its operators; the copies between devices have none.
  std::set<const Node*> on_host;                         // Operators that run there, with the copies that they cause.
  std::unordered_map<const Value*, at::Tensor> uploads;  // The CPU tensor that each constant on the device came from.
};

// A copy of the program with its constants on the device, every device argument set, and a copy between the
// devices wherever an operator needs one. `constraints` names nodes of `program`; `inputs` are on the CPU.
PlacedProgram place(const Program& program, const Stack& inputs, const Device& device,
                    const PlacementConstraints& constraints, WeightStore& weights);

}  // namespace mpsrun
