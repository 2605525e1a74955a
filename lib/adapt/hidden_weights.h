// Keeps weights out of libtorch's sight while it freezes a model. It would compare every pair of them, several times.
#pragma once

#include "ir/program.h"

namespace mpsrun {

using HiddenWeights = std::vector<at::Tensor>;

// In the methods of one module, the tensor attributes that none of them changes become further inputs.
// Returns each method's, in that order.
std::vector<HiddenWeights> hide_weights(const std::vector<Program>& methods);

// Makes constants of those inputs, and folds what follows from them.
void reveal_weights(std::shared_ptr<Graph>& graph, const HiddenWeights& weights);

}  // namespace mpsrun
