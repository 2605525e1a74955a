#include "graph/adapt/hidden_weights.h"

#include <torch/csrc/jit/ir/constants.h>
#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/lower_tuples.h>
#include <torch/csrc/jit/passes/peephole.h>

#include <ranges>

#include "data/tensor/nested.h"
#include "data/tensor/storage.h"
#include "graph/ir/dead_code.h"
#include "graph/ir/negative_zero.h"
#include "graph/ir/weight_changes.h"

namespace mpsrun {
namespace {

HiddenWeights hide(const Program& method, const WeightChanges& changes) {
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
  if (const std::optional<WeightChanges> changes = find_weight_changes(methods, kept))
    std::ranges::transform(methods, hidden.begin(), [&](const Program& method) { return hide(method, *changes); });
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
