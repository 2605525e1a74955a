// Linear layers that read one input.
#pragma once

#include "graph/plan/rewriting.h"
#include "graph/runtime/weight_store.h"

namespace mpsrun {

using Projections = std::vector<std::pair<Node*, Layer>>;

// A linear layer that can be merged with others.
std::optional<Layer> as_projection(Node& node);

// One layer at the insert point, whose result has the features of all, side by side.
Value* insert_stacked(const Projections& projections, WeightStore& store);

}  // namespace mpsrun
