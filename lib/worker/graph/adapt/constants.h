// Rewrites of constants that the other passes rely on.
#pragma once

#include "graph/ir/program.h"

namespace mpsrun {

// Tracing stores the 2.5 of `x * 2.5` as a 0-dim float64 tensor, which libtorch's default executor reads as a
// plain number again. Do the same before folding, which would take it for real float64.
void restore_traced_numbers(Graph& graph);

// Afterwards, every constant that holds tensors is a single tensor that nothing writes to. Containers are
// built in the graph, and the rest become attributes of `self`.
void isolate_tensor_constants(Program& program);

}  // namespace mpsrun
