// Finds what a device refuses from the graph alone, in branches not taken too.
#pragma once

#include "passes/refusal.h"

namespace mpsrun {

// Adds to what a survey found. What only follows from a refusal, such as work on a float64 result, is in the
// directions but not in the list.
Survey scan(const Program& program, const Stack& inputs, const Device& device, Directions surveyed = {});

// Whether a survey will be needed, so that a first call without one would be wasted, or silently wrong.
bool foresees_refusal(const Program& program, const Stack& inputs, const Device& device);

}  // namespace mpsrun
