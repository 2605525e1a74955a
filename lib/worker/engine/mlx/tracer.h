// Finds how far a region reaches, by a dry run: libtorch's CPU gives each result's shape and dtype, and the real
// handler says whether it can lower the operator.
#pragma once

#include "engine/mlx/region.h"

namespace mpsrun {

// What the tracer must know of the whole graph.
struct GraphFacts {
  std::set<const Value*> written;
  std::unordered_map<const Node*, std::vector<const Value*>> dying;  // After each node.
  bool depends_on_layout = false;
  bool keeps_arrays = false;                           // No tensor is written, so results can stay on MLX.
  std::unordered_map<const Value*, Value*> donated{};  // For the new value of a store that is in place: its target.
};

// From `first`, and at most up to the node before `end`. It changes none of the values. Throws what an operator throws.
MlxRegion trace_region(Node& first, const Node& end, const CallValues& values, const GraphFacts& facts,
                       const MlxTarget& mlx);

}  // namespace mpsrun
