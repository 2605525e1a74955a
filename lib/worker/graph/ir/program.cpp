#include "graph/ir/program.h"

#include <torch/csrc/jit/ir/alias_analysis.h>

#include "graph/ir/hidden_aliases.h"

namespace mpsrun {
namespace {

// The values that a use of a container can hand its items on to.
std::vector<const Value*> receivers_of(const torch::jit::Use& use) {
  const Node* node = owner_if_return(use.user);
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

// A write to either side of a hidden alias is one to both, and to all that either may share memory with.
void spread_over_hidden_aliases(const torch::jit::AliasDb& aliases, const std::vector<Value*>& values,
                                std::vector<HiddenAlias> hidden, std::set<const Value*>& written) {
  const auto is_written = [&](const Value* value) { return has_written_item(value, written); };
  const auto touches_a_write = [&](const HiddenAlias& alias) { return std::ranges::any_of(alias.sides(), is_written); };
  for (auto next = std::ranges::find_if(hidden, touches_a_write); next != hidden.end();
       next = std::ranges::find_if(hidden, touches_a_write)) {
    const std::vector<Value*> sides = next->sides();
    for (Value* value : values) {
      if (is_tensor(value) && aliases.mayContainAlias(value, sides)) written.insert(value);
    }
    hidden.erase(next);
  }
}

// The graph's inputs first. Copies of a graph list their values alike.
std::vector<Value*> all_values(Graph& graph) {
  std::vector<Value*> values = graph.inputs().vec();
  for (Node* node : all_nodes(graph)) {
    std::ranges::copy(node->outputs(), std::back_inserter(values));
    for (Block* block : node->blocks()) std::ranges::copy(block->inputs(), std::back_inserter(values));
  }
  return values;
}

}  // namespace

std::unordered_map<const Node*, const Node*> origins(Graph& copy, Graph& original) {
  const std::vector<Node*> copies = all_nodes(copy);
  const std::vector<Node*> originals = all_nodes(original);
  std::unordered_map<const Node*, const Node*> origin;
  for (size_t i = 0; i < copies.size(); ++i) origin[copies[i]] = originals.at(i);
  return origin;
}

bool is_only_a_recurrent_weight(const Value* tensor) {
  const auto is_as_weights = [](const torch::jit::Use& use) {
    return use.user->kind().is_aten() && named_input(*use.user, "params") == use.user->input(use.offset);
  };
  return is_tensor(tensor) && std::ranges::all_of(tensor->uses(), [&](const torch::jit::Use& use) {
           return use.user->kind() == c10::prim::ListConstruct &&
                  std::ranges::all_of(use.user->output()->uses(), is_as_weights);
         });
}

namespace {

std::set<const Value*> written_values_by(const torch::jit::AliasDb& aliases, const std::shared_ptr<Graph>& graph) {
  std::set<const Value*> written;
  const std::vector<Value*> values = all_values(*graph);
  std::vector<const Value*> outliving(graph->inputs().begin(), graph->inputs().end());
  for (Node* node : all_nodes(*graph)) {
    if (node->kind() == c10::prim::GetAttr || node->kind() == c10::prim::Constant) outliving.push_back(node->output());
  }
  std::ranges::copy_if(values, std::inserter(written, written.end()),
                       [&](const Value* value) { return aliases.hasWriters(value); });
  spread_over_hidden_aliases(aliases, values, hidden_aliases(*graph), written);
  for (const Value* value : outliving) {
    if (has_written_item(value, written)) written.insert(value);
  }
  std::erase_if(written, [](const Value* value) {
    return value->node()->kind() == c10::prim::Constant && is_only_a_recurrent_weight(value);
  });
  return written;
}

}  // namespace

std::set<const Value*> written_values(const std::shared_ptr<Graph>& graph) {
  return written_values_by(torch::jit::AliasDb(graph), graph);
}

std::set<const Value*> written_values_once_frozen(const std::shared_ptr<Graph>& graph) {
  return written_values_by(torch::jit::AliasDb(graph, true), graph);
}

std::set<const Value*> written_in_call(const std::shared_ptr<Graph>& graph) {
  std::set<const Value*> written = written_values(graph);
  const auto arguments = graph->inputs().slice(1);
  if (std::ranges::none_of(arguments, [&](const Value* input) { return written.contains(input); })) return written;

  // A clone stands for each tensor, and tells libtorch that it is new.
  const std::shared_ptr<Graph> copy = graph->copy();
  std::vector<Value*> stand_ins = all_values(*copy);
  const torch::jit::WithInsertPoint start(*copy->nodes().begin());
  for (Value* input : copy->inputs().slice(1)) {
    if (!is_tensor(input)) continue;
    Value* clone = copy->insert(c10::aten::clone, {input});
    input->replaceAllUsesAfterNodeWith(clone->node(), clone);
    stand_ins[input->offset()] = clone;
  }
  const std::set<const Value*> written_in_copy = written_values(copy);
  const auto is_written = [&](const Value* value) { return written_in_copy.contains(stand_ins[value->offset()]); };
  // The inputs may share memory with each other.
  if (std::ranges::any_of(arguments, is_written)) return written;
  const std::vector<Value*> values = all_values(*graph);
  for (size_t i = 0; i < values.size(); ++i) {
    if (!written_in_copy.contains(stand_ins[i])) written.erase(values[i]);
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
