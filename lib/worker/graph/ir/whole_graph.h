// One graph for all that a call of a method runs.
#pragma once

#include "graph/ir/graph.h"

namespace mpsrun {

// A new graph with hooks, submodules, interface calls and forks inlined. Its first input is the module.
std::shared_ptr<Graph> whole_graph(const torch::jit::Module& module, const std::string& method);

// The same, without the top module's own hooks.
std::shared_ptr<Graph> graph_without_hooks(const torch::jit::Module& module, const std::string& method);

bool calls_autograd(Graph& graph);

}  // namespace mpsrun
