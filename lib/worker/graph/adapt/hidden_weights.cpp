#include "graph/adapt/hidden_weights.h"

#include <torch/csrc/jit/ir/alias_analysis.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/lower_tuples.h>
#include <torch/csrc/jit/passes/peephole.h>

#include <ranges>

#include "data/tensor/nested.h"
#include "data/tensor/storage.h"
#include "graph/ir/dead_code.h"
#include "graph/ir/negative_zero.h"

namespace mpsrun {
namespace {

// Otherwise code that is not seen here may change the module, or the module itself may be another.
bool only_accesses_attributes(const Node* node) {
  const auto is_module = [](const Value* value) { return value->type()->is_module(); };
  const auto passes_module = [&](const Block* block) { return std::ranges::any_of(block->outputs(), is_module); };
  return std::ranges::none_of(node->inputs().slice(is_attribute_access(*node) ? 1 : 0), is_module) &&
         std::ranges::none_of(node->blocks(), passes_module);
}

struct Changes {
  std::set<std::string> assigned_names;
  std::set<const void*> storages{nullptr};
};

void add_changes(const Program& method, Changes& changes) {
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

HiddenWeights hide(const Program& method, const Changes& changes) {
  HiddenWeights weights;
  std::unordered_map<const void*, Value*> inputs;
  for (Node* node : all_nodes(*method.graph)) {
    if (node->kind() != c10::prim::GetAttr || !node->input()->type()->is_module() ||
        changes.assigned_names.contains(node->s(c10::attr::name)))
      continue;
    const c10::IValue value = static_value(node->output(), method.self).value_or(c10::IValue());
    if (value.isInt() || value.isDouble()) {
      const torch::jit::WithInsertPoint before(node);
      node->output()->replaceAllUsesWith(method.graph->insertConstant(value));
    }
    if (!value.isTensor() || changes.storages.contains(storage_of(value.toTensor()))) continue;
    Value*& input = inputs[value.internalToPointer()];
    if (input == nullptr) {
      input = method.graph->addInput();
      weights.emplace_back(value.toTensor().detach());
    }
    node->output()->replaceAllUsesWith(input);
    node->destroy();
  }
  return weights;
}

// libtorch compares tensors by their values alone, though as_strided and view see their layout too.
bool has_look_alikes(const Node* node) {
  const auto tensor = constant_tensor(*node);
  const bool is_strided = tensor && tensor->defined() && tensor->layout() == at::kStrided && !tensor->is_nested();
  return holds_negative_zero(node) || (is_strided && (!tensor->is_contiguous() || tensor->storage_offset() != 0));
}

// Folding comes first, since it makes such constants too, as of -torch.zeros(3).
void hide_look_alikes(std::shared_ptr<Graph> graph, HiddenWeights& hidden) {
  torch::jit::ConstantPropagation(graph, true);
  for (Node* node : all_nodes(*graph)) {
    if (!has_look_alikes(node)) continue;
    hidden.push_back(torch::jit::toIValue(node->output()).value_or(c10::IValue()));
    node->output()->replaceAllUsesWith(graph->addInput()->setType(c10::unshapedType(node->output()->type())));
    node->destroy();
  }
}

size_t count_non_constants(Graph& graph) {
  return std::ranges::count_if(all_nodes(graph), [](const Node* node) { return node->kind() != c10::prim::Constant; });
}

}  // namespace

std::vector<HiddenWeights> hide_weights(const std::vector<Program>& methods, const std::vector<std::string>& kept) {
  std::vector<HiddenWeights> hidden(methods.size());
  const auto shows_every_change = [](const Program& method) {
    return std::ranges::all_of(all_nodes(*method.graph), only_accesses_attributes);
  };
  if (std::ranges::all_of(methods, shows_every_change)) {
    Changes changes{.assigned_names = {kept.begin(), kept.end()}};
    for (const Program& method : methods) add_changes(method, changes);
    std::ranges::transform(methods, hidden.begin(), [&](const Program& method) { return hide(method, changes); });
  }
  for (size_t i = 0; i < methods.size(); ++i) hide_look_alikes(methods[i].graph, hidden[i]);
  return hidden;
}

void reveal_weights(std::shared_ptr<Graph>& graph, const HiddenWeights& weights) {
  for (const c10::IValue& weight : std::views::reverse(weights)) {
    const torch::jit::WithInsertPoint at_start(graph->param_node()->next());
    graph->inputs().back()->replaceAllUsesWith(graph->insertConstant(weight));
    graph->eraseInput(graph->inputs().size() - 1);
  }
  // On some graphs PeepholeOptimize reports a change for ever, so only a smaller graph earns another round.
  size_t before = 0;
  do {
    before = count_non_constants(*graph);
    torch::jit::ConstantPropagation(graph, true);
  } while (torch::jit::PeepholeOptimize(graph, true) && count_non_constants(*graph) < before);
  torch::jit::LowerSimpleTuples(graph);
  remove_dead_code(graph);
}

}  // namespace mpsrun
