#include "passes/program.h"

#include <torch/csrc/jit/ir/alias_analysis.h>

namespace mpsrun {
namespace {

// The values that a use of a container can hand its items on to.
std::vector<const Value*> receivers_of(const torch::jit::Use& use) {
  const Node* node = use.user->kind() == c10::prim::Return ? use.user->owningBlock()->owningNode() : use.user;
  if (node == nullptr || is_operator(*node)) return {};
  std::vector<const Value*> receivers(node->outputs().begin(), node->outputs().end());
  for (const Block* block : node->blocks()) std::ranges::copy(block->inputs(), std::back_inserter(receivers));
  return receivers;
}

// To libtorch, a write to an item is no write to its container.
bool has_written_item(const Value* container, const std::set<const Value*>& written) {
  std::set<const Value*> seen;
  for (std::vector pending{container}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!can_hold_tensors(value->type()) || value->type()->is_module() || !seen.insert(value).second) continue;
    if (written.contains(value)) return true;
    if (is_tensor(value)) continue;
    for (const torch::jit::Use& use : value->uses()) std::ranges::copy(receivers_of(use), std::back_inserter(pending));
  }
  return false;
}

}  // namespace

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
  std::vector<const Value*> outliving(graph->inputs().begin(), graph->inputs().end());
  for (Node* node : all_nodes(*graph)) {
    add(node->outputs());
    for (Block* block : node->blocks()) add(block->inputs());
    if (node->kind() == c10::prim::GetAttr || node->kind() == c10::prim::Constant) outliving.push_back(node->output());
  }
  for (const Value* value : outliving) {
    if (has_written_item(value, written)) written.insert(value);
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
