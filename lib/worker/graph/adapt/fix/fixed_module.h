// Turns placed methods into a module that follows a plain .to(device), whichever device that is.
#pragma once

#include <map>

#include "graph/adapt/placement/place.h"

namespace mpsrun {

struct PlacedMethod {
  c10::FunctionSchema schema;
  PlacedProgram placement;
};

// The attributes that .to() does not move, or that a method may leave on either side.
std::set<std::string> roaming_attributes(const std::vector<Program>& methods);

// By storage: the name that a weight has in the original.
using WeightNames = std::map<const void*, std::string>;
WeightNames weight_names(const torch::jit::Module& module);

// One flat module. What is on `device` becomes a buffer, one a storage; what is on the host stays a constant; and
// the device itself is read from an empty buffer. `state` is the module that the methods' graphs read.
torch::jit::Module export_fixed_module(const std::vector<PlacedMethod>& methods, const torch::jit::Module& state,
                                       const Device& device, const WeightNames& names);

}  // namespace mpsrun
