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

std::vector<std::string> state_of(Graph& graph, const std::set<const Value*>& written) {
  std::set<std::string> paths;
  for (const Node* node : all_nodes(graph)) {
    if (node->kind() == c10::prim::SetAttr && node->input(0)->node()->kind() != c10::prim::CreateObject) {
      const std::string owner = attribute_path(node->input(0));
      paths.insert((owner.empty() ? "" : owner + '.') + node->s(c10::attr::name));
    } else if (node->kind() == c10::prim::GetAttr && written.contains(node->output()) &&
               !node->output()->type()->is_module()) {
      paths.insert(attribute_path(node->output()));
    }
  }
  paths.erase("");
  return {paths.begin(), paths.end()};
}

}  // namespace mpsrun
