// Turns in-place operators into plain ones, which the rewrites of a plan look for.
#pragma once

#include "graph/ir/graph.h"

namespace mpsrun {

// `y.relu_()` becomes `y = y.relu()`. That is exact if nothing else can share y's memory: y is new, and what read it
// before made new tensors too. The result is given y's dtype and shape, which an update keeps. Its strides may differ.
void remove_simple_updates(Graph& graph);

// Whether the node only gives such a result its dtype or shape.
bool restores_shape_or_dtype(const Node& node);

}  // namespace mpsrun
