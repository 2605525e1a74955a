// Keeps weights out of libtorch's sight while it freezes a model. It would compare every pair of them, several times.
// The same goes for constants that it would merge with others from which they differ.
#pragma once

#include "graph/ir/program.h"

namespace mpsrun {

using HiddenWeights = std::vector<c10::IValue>;

// In the methods of one module, the tensor attributes that none of them changes become further inputs.
// Returns each method's, in that order. Callers may change the attributes that are `kept`.
std::vector<HiddenWeights> hide_weights(const std::vector<Program>& methods, const std::vector<std::string>& kept = {});

// Makes constants of those inputs, and folds what follows from them.
void reveal_weights(std::shared_ptr<Graph>& graph, const HiddenWeights& weights);

}  // namespace mpsrun
