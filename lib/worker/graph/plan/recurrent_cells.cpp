#include <torch/csrc/jit/ir/constants.h>

#include "graph/plan/rewrites.h"
#include "graph/plan/rewriting.h"

namespace mpsrun {
namespace {

struct Step {
  bool is_lstm = false;
  int64_t time_dimension = 0;
  int64_t layers = 0;
  std::vector<Value*> weights;  // For each layer: two matrices, and two biases if it has any.
};

// Empty if the list may change.
std::vector<Value*> tensors_of(Value* list) {
  if (list->node()->kind() == c10::prim::ListConstruct && sole_reader(list)) return list->node()->inputs().vec();
  const torch::jit::WithInsertPoint after(list->node()->next());
  std::vector<Value*> constants;
  const auto known = torch::jit::toIValue(list);
  for (const at::Tensor& tensor : known ? known->toTensorVector() : std::vector<at::Tensor>())
    constants.push_back(insert_tensor(*list->owningGraph(), tensor));
  return constants;
}

std::optional<Step> as_one_step(Node& node) {
  const bool is_lstm = node.kind() == c10::aten::lstm;
  if ((!is_lstm && node.kind() != c10::aten::gru) || !named_input(node, "batch_first")) return std::nullopt;
  const auto flag = [&](const char* name) { return torch::jit::constant_as<bool>(named_input(node, name)); };
  const auto layers = torch::jit::constant_as<int64_t>(named_input(node, "num_layers"));
  const bool drops_out = flag("train") != false && number_of(named_input(node, "dropout")) != 0;
  if (!layers || drops_out || flag("bidirectional") != false || !flag("batch_first") || !flag("has_biases"))
    return std::nullopt;
  Step step{is_lstm, flag("batch_first") == true ? 1 : 0, *layers, tensors_of(named_input(node, "params"))};
  const bool projects = std::ssize(step.weights) != step.layers * (flag("has_biases") == true ? 4 : 2);
  if (projects || !sizes_of(node.output(0))) return std::nullopt;
  return fixed_sizes(node.output(0)).at(step.time_dimension) == 1 ? std::optional(step) : std::nullopt;
}

void replace_with_cells(Node& node, const Step& step) {
  Graph& graph = *node.owningGraph();
  const torch::jit::WithInsertPoint before(&node);
  const auto insert = [&](c10::Symbol kind, Value* operand, const std::vector<int64_t>& numbers) {
    std::vector<Value*> inputs{operand};
    for (const int64_t number : numbers) inputs.push_back(graph.insertConstant(number));
    return insert_like(node, kind, inputs);
  };
  const auto list_of = [&](const std::vector<Value*>& tensors) {
    return graph.insertNode(graph.createList(c10::TensorType::get(), tensors))->output();
  };
  const std::vector<Value*> states = step.is_lstm
                                         ? graph.insertNode(graph.createListUnpack(node.input(1), 2))->outputs().vec()
                                         : std::vector{node.input(1)};

  std::vector<std::vector<Value*>> next_states(states.size());
  Value* x = insert(c10::aten::select, node.input(0), {step.time_dimension, 0});
  const size_t weights_in_layer = step.weights.size() / step.layers;
  for (int64_t layer = 0; layer < step.layers; ++layer) {
    std::vector<Value*> own_states;
    own_states.reserve(states.size());
    for (Value* state : states) own_states.push_back(insert(c10::aten::select, state, {0, layer}));
    std::vector<Value*> inputs{x, step.is_lstm ? list_of(own_states) : own_states.front()};
    for (size_t i = 0; i < 4; ++i)
      inputs.push_back(i < weights_in_layer ? step.weights[layer * weights_in_layer + i]
                                            : graph.insertConstant(c10::IValue()));
    Node* cell =
        graph
            .insertNode(graph.create(step.is_lstm ? c10::aten::lstm_cell : c10::aten::gru_cell, inputs, states.size()))
            ->copyMetadata(&node);
    name_after(*cell, node);
    for (size_t i = 0; i < states.size(); ++i) next_states[i].push_back(cell->output(i));
    x = cell->output(0);
  }

  replace(node.output(0), insert(c10::aten::unsqueeze, x, {step.time_dimension}));
  for (size_t i = 0; i < states.size(); ++i) {
    // The output is the hidden state too, so a write to that one must go to a copy.
    const bool may_be_view = step.layers == 1 && (i > 0 || sizes_of(node.output(1)));
    replace(node.output(i + 1), may_be_view ? insert(c10::aten::unsqueeze, next_states[i].front(), {0})
                                            : insert(c10::aten::stack, list_of(next_states[i]), {0}));
  }
  node.destroy();
}

}  // namespace

bool use_recurrent_cells(Graph& graph) {
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    const std::optional<Step> step = as_one_step(*node);
    if (step) replace_with_cells(*node, *step);
    changed = changed || step;
  }
  return changed;
}

}  // namespace mpsrun
