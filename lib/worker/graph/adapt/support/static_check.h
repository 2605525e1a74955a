// Finds what a device refuses from the graph alone, in branches not taken too.
#pragma once

#include "graph/adapt/support/refusal.h"

namespace mpsrun {

// Adds to what a probe found. What only follows from a refusal, such as work on a float64 result, is in the
// constraints but not in the list.
Support check_support_statically(const Program& program, const Stack& inputs, const Device& device,
                                 PlacementConstraints known = {});

// Whether a probe will be needed, so that a first call without one would be wasted, or silently wrong.
bool foresees_refusal(const Program& program, const Stack& inputs, const Device& device);

// If so, other values of the same shapes may meet other operators.
bool has_branches(const Program& program);

// The device would not say that a branch has broken such a limit, so every call's path must be looked at.
bool has_silent_limit_in_branch(const Program& program, const Device& device);

}  // namespace mpsrun
