// Learns about the inputs by following each through the graph to the first weights that it meets.
#pragma once

#include "model/graph.h"
#include "values/tensor_hint.h"

namespace mpsrun {

TensorHints input_hints(const torch::jit::Module& module, Graph& graph, const c10::FunctionSchema& schema);

}  // namespace mpsrun
