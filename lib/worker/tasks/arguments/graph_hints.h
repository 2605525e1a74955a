// Learns about the inputs by following each through the graph to the first weights that it meets.
#pragma once

#include "data/inputs/tensor_hint.h"
#include "graph/ir/graph.h"

namespace mpsrun {

TensorHints hints_from_graph(const torch::jit::Module& module, Graph& graph, const c10::FunctionSchema& schema);

// Convolutions, attention, and boxes that come from the sigmoid of a layer with four features.
bool looks_like_detr(const torch::jit::Module& module, Graph& graph);

}  // namespace mpsrun
