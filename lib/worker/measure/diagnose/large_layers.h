// The CPU repeats a layer with a large weight a slice at a time, so that checking it needs no second copy of the
// weight.
#pragma once

#include "data/tensor/nested.h"
#include "graph/ir/graph.h"

namespace mpsrun {

// The position of such a weight among the arguments, for a linear layer, addmm, mm or an embedding.
std::optional<size_t> large_weight_of(const Node& node, const Stack& arguments);

// The operator's result. That weight may be on a device, and `run` gets its slices on the CPU, with halves as float32.
at::Tensor run_in_slices(const Node& node, const Stack& arguments, size_t weight,
                         const std::function<at::Tensor(const Stack&)>& run);

}  // namespace mpsrun
