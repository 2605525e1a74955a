#include "passes/program.h"

#include <torch/csrc/jit/ir/alias_analysis.h>

namespace mpsrun {

std::unordered_map<const Node*, const Node*> origins(Graph& copy, Graph& original) {
  const std::vector<Node*> copies = all_nodes(copy);
  const std::vector<Node*> originals = all_nodes(original);
  std::unordered_map<const Node*, const Node*> origin;
  for (size_t i = 0; i < copies.size(); ++i) origin[copies[i]] = originals.at(i);
  return origin;
}

std::set<const Value*> written_values(const std::shared_ptr<Graph>& graph) {
  const torch::jit::AliasDb aliases(graph);
  std::set<const Value*> written;
  const auto add = [&](at::ArrayRef<Value*> values) {
    std::ranges::copy_if(values, std::inserter(written, written.end()),
                         [&](const Value* value) { return aliases.hasWriters(value); });
  };
  add(graph->inputs());
  for (Node* node : all_nodes(*graph)) {
    add(node->outputs());
    for (Block* block : node->blocks()) add(block->inputs());
  }
  return written;
}

bool keeps_state(Graph& graph, const std::set<const Value*>& written) {
  return std::ranges::any_of(all_nodes(graph), [&](const Node* node) {
    if (node->kind() == c10::prim::SetAttr) return node->input(0)->node()->kind() != c10::prim::CreateObject;
    return node->kind() == c10::prim::GetAttr && written.contains(node->output()) &&
           !attribute_path(node->output()).empty();
  });
}

}  // namespace mpsrun
