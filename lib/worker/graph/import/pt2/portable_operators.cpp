#include "graph/import/pt2/portable_operators.h"

#include <torch/csrc/jit/ir/alias_analysis.h>
#include <torch/csrc/jit/ir/constants.h>

namespace mpsrun::pt2 {
namespace {

void replace(Node& node, c10::Symbol kind, const std::vector<Value*>& inputs) {
  Node* plain = node.owningGraph()->create(kind, inputs)->insertBefore(&node)->copyMetadata(&node);
  node.output(0)->replaceAllUsesWith(plain->output());
  node.destroy();
}

// run_decompositions() turns layers into kernels that also return what a backward pass needs.
void restore_layer(Node& node) {
  if (node.outputs().empty() || std::ranges::any_of(node.outputs().slice(1), &Value::hasUses)) return;
  Graph& graph = *node.owningGraph();
  const torch::jit::WithInsertPoint before(&node);
  const std::string op = op_name(node);
  std::vector<Value*> inputs = node.inputs().vec();
  if (op == "aten::_native_batch_norm_legit_no_training" && inputs.size() == 7) {
    inputs.insert(inputs.begin() + 5, graph.insertConstant(false));  // Not training.
    inputs.push_back(graph.insertConstant(true));                    // cuDNN may be used.
    replace(node, c10::aten::batch_norm, inputs);
  } else if (op == "aten::native_layer_norm" && inputs.size() == 5) {
    inputs.push_back(graph.insertConstant(true));
    replace(node, c10::aten::layer_norm, inputs);
  } else if (op == "aten::max_pool2d_with_indices" && inputs.size() == 6) {
    replace(node, c10::aten::max_pool2d, inputs);
  } else if (op == "aten::_softmax" && inputs.size() == 3 && torch::jit::constant_as<bool>(inputs[2]) == false) {
    replace(node, c10::aten::softmax, {inputs[0], inputs[1], graph.insertConstant(c10::IValue())});
  }
}

// A fixed file brings a tensor to the model's device with to(anchor.new_zeros(0, dtype)).
void drop_move_to_anchor(Node& node) {
  const Value* other = node.kind() == c10::aten::to ? named_input(node, "other") : nullptr;
  Value* dtype = other != nullptr && other->node()->kind() == c10::aten::new_zeros
                     ? named_input(*other->node(), "dtype")
                     : nullptr;
  if (dtype == nullptr || dtype->mustBeNone()) return;
  std::vector<Value*> inputs = node.inputs().vec();
  inputs[1] = dtype;
  replace(node, c10::aten::to, inputs);
}

bool is_view_with_shape(const Node* node) {
  return (node->kind() == c10::aten::view || node->kind() == c10::aten::_unsafe_view) && node->inputs().size() == 2 &&
         node->input(1)->type()->kind() == c10::TypeKind::ListType;
}

// An export leaves out each contiguous() that its own device did not need, so a view can fail on another. A reshape
// copies where it must, which only a write could tell.
void turn_views_into_reshapes(const std::shared_ptr<Graph>& graph) {
  std::vector<Node*> views = all_nodes(*graph);
  const torch::jit::AliasDb aliases(graph, true);
  std::erase_if(views, [&](const Node* node) { return !is_view_with_shape(node) || aliases.hasWriters(node); });
  for (Node* view : views) replace(*view, c10::aten::reshape, view->inputs().vec());
}

}  // namespace

void use_portable_operators(const std::shared_ptr<Graph>& graph) {
  turn_views_into_reshapes(graph);
  for (Node* node : all_nodes(*graph)) restore_layer(*node);
  for (Node* node : all_nodes(*graph)) drop_move_to_anchor(*node);
}

}  // namespace mpsrun::pt2
