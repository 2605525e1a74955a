// A reranker's score for a query and a passage.
#pragma once

#include "data/inputs/prepared.h"
#include "data/tensor/nested.h"

namespace mpsrun {

// The one number that a model gives for a pair of texts. Nothing for any other call, or for NaN.
std::optional<double> relevance_in(const Leaves& outputs, const Prepared& inputs);

}  // namespace mpsrun
