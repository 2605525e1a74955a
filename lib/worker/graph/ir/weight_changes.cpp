#include "graph/ir/weight_changes.h"

#include <torch/csrc/jit/ir/alias_analysis.h>

#include "data/tensor/storage.h"

namespace mpsrun {
namespace {

// Otherwise code that is not seen here may change the module, or the module itself may be another.
bool only_accesses_attributes(const Node* node) {
  const auto is_module = [](const Value* value) { return value->type()->is_module(); };
  const auto passes_module = [&](const Block* block) { return std::ranges::any_of(block->outputs(), is_module); };
  return std::ranges::none_of(node->inputs().slice(is_attribute_access(*node) ? 1 : 0), is_module) &&
         std::ranges::none_of(node->blocks(), passes_module);
}

void add_changes(const Program& method, WeightChanges& changes) {
  // As freezing reads it: attributes do not alias what is not an attribute.
  const torch::jit::AliasDb aliases(method.graph, true);
  for (const Node* node : all_nodes(*method.graph)) {
    if (node->kind() == c10::prim::SetAttr) changes.assigned_names.insert(node->s(c10::attr::name));
    if (node->kind() != c10::prim::GetAttr || node->output()->type()->is_module()) continue;
    // A write to what a container holds does not count as one to the container.
    const bool may_change =
        !is_tensor(node->output()) || (aliases.hasOutputWriters(node) && !is_only_a_recurrent_weight(node->output()));
    const auto value = may_change ? static_value(node->output(), method.self) : std::nullopt;
    for (const at::Tensor& tensor : tensors_in(value.value_or(c10::IValue())))
      changes.storages.insert(storage_of(tensor));
  }
}

}  // namespace

std::optional<c10::IValue> WeightChanges::lasting_value(const Value* value, const torch::jit::Module& self) const {
  const Node& node = *value->node();
  if (node.kind() == c10::prim::Constant) return static_value(value, self);
  if (node.kind() != c10::prim::GetAttr || !node.input()->type()->is_module() ||
      assigned_names.contains(node.s(c10::attr::name)))
    return std::nullopt;
  std::optional<c10::IValue> known = static_value(value, self);
  return known && known->isTensor() && !storages.contains(storage_of(known->toTensor())) ? known : std::nullopt;
}

std::optional<WeightChanges> find_weight_changes(const std::vector<Program>& methods,
                                                 const std::vector<std::string>& kept) {
  WeightChanges changes{.assigned_names = {kept.begin(), kept.end()}};
  for (const Program& method : methods) {
    if (!std::ranges::all_of(all_nodes(*method.graph), only_accesses_attributes)) return std::nullopt;
    add_changes(method, changes);
  }
  return changes;
}

}  // namespace mpsrun
