// A Mac that is given more than its GPU may hold does not fail, but swaps for minutes.
#pragma once

#include "device/device.h"
#include "graph/ir/program.h"
#include "graph/ir/weights.h"

namespace mpsrun {

// Before freezing, casting and quantising, any of which may make them fit.
bool may_lack_room(const std::vector<Weight>& weights, const Device& device);

// Throws FailsOnDevice if the weights alone are too large, and names the flag that would make them fit.
void require_room_for_weights(const Program& program, const Device& device);

}  // namespace mpsrun
