// Removes what has no effect on a graph's results.
#pragma once

#include "graph/ir/graph.h"

namespace mpsrun {

// libtorch's own pass would also drop a write that reaches a result through a hidden alias.
void remove_dead_code(const std::shared_ptr<Graph>& graph);

}  // namespace mpsrun
