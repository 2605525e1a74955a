// Each access to a model's state ends a region, so it is moved out of the way.
#pragma once

#include "graph/ir/graph.h"

namespace mpsrun {

// Reads of attributes move towards the start, and assignments and stores towards the end, as far as they keep their
// meaning.
void move_state_outwards(const std::shared_ptr<Graph>& graph);

}  // namespace mpsrun
