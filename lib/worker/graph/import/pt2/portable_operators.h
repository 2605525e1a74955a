// Undoes choices that an export made for the device that it ran on, or that hide a layer from the passes.
#pragma once

#include "graph/ir/graph.h"

namespace mpsrun::pt2 {

// The results stay the same.
void use_portable_operators(const std::shared_ptr<Graph>& graph);

}  // namespace mpsrun::pt2
