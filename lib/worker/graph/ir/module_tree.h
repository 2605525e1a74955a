// The submodules of a model, and which of them a node came from.
#pragma once

#include "graph/ir/graph.h"
#include "protocol/inspection.h"

namespace mpsrun {

// Parents before their children.
std::vector<ModuleInfo> module_tree(const torch::jit::Module& root);

// An imported node has no call stack. It carries its module's path as its scope.
torch::jit::ScopePtr module_scope(const std::string& path);
bool has_module_scope(const Node& node);

// "encoder.layer.3.attention"; empty for the root's own code.
std::string module_path_of(const Node& node, const std::vector<ModuleInfo>& tree);

}  // namespace mpsrun
