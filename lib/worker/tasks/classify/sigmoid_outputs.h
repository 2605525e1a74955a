// Which of a model's outputs are probabilities already, one for each class. Their values alone cannot tell.
#pragma once

#include "graph/ir/graph.h"

namespace mpsrun {

// For each leaf of the result, in order, whether it is a sigmoid's values, rearranged or combined with others.
std::vector<bool> outputs_from_sigmoid(Graph& graph);

}  // namespace mpsrun
