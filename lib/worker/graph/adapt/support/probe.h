// Finds every operator that a device refuses, in one run.
#pragma once

#include "graph/adapt/support/refusal.h"

namespace mpsrun {

// Runs the program on the CPU, and tries each operator on the device with copies of its arguments.
// Throws what the CPU throws.
Support probe_support(const Program& program, const Stack& inputs, const Device& device);

}  // namespace mpsrun
