#include "graph/runtime/evaluate.h"

#include <torch/csrc/jit/runtime/interpreter.h>

namespace mpsrun {
namespace {

void add_outer_values(Node& outer, Block& block, std::vector<Value*>& values) {
  const auto add = [&](Node* reader) {
    for (Value* input : reader->inputs()) {
      if (ancestor_in(outer.owningBlock(), input->node()) != &outer) values.push_back(input);
    }
    for (Block* inner : reader->blocks()) add_outer_values(outer, *inner, values);
  };
  for (Node* node : block.nodes()) add(node);
  add(block.return_node());
}

void interpret(Node& node, Stack& stack) {
  const auto graph = std::make_shared<Graph>();
  std::unordered_map<const Value*, Value*> inputs;
  for (const Value* value : values_read_by(node)) inputs[value] = graph->addInput()->setType(value->type());
  Node* copy = graph->insertNode(graph->createClone(&node, [&](Value* value) { return inputs.at(value); }));
  for (Value* output : copy->outputs()) graph->registerOutput(output);
  // A fork that ran on another thread would outlive its code.
  const auto run_in_place = [](const std::function<void()>& task) { task(); };
  torch::jit::InterpreterState(torch::jit::Code(graph, "node"), run_in_place).run(stack);
}

}  // namespace

std::vector<Value*> values_read_by(Node& node) {
  std::vector<Value*> values = node.inputs().vec();
  for (Block* block : node.blocks()) add_outer_values(node, *block, values);
  return values;
}

void evaluate(Node& node, Stack& stack) {
  if (is_operator(node)) {
    node.getOperation()(stack);
  } else if (node.kind() == c10::prim::Enter || node.kind() == c10::prim::Exit) {
    // The interpreter keeps the open with blocks to itself, and so cannot run one end alone.
    const bool enters = node.kind() == c10::prim::Enter;
    torch::jit::Function& method = stack.front().toObjectRef().type()->getMethod(enters ? "__enter__" : "__exit__");
    if (!enters) stack.resize(4);  // No exception: three times None.
    method.run(stack);
  } else {
    interpret(node, stack);
  }
}

std::unordered_map<const Node*, std::vector<const Value*>> last_reads(Graph& graph) {
  std::unordered_map<const Node*, std::vector<const Value*>> dying;
  for (Node* node : all_nodes(graph)) {
    for (const Value* value : node->outputs()) {
      const Node* last = node;
      for (const torch::jit::Use& use : value->uses()) {
        const Node* reader = ancestor_in(node->owningBlock(), use.user);
        if (last->kind() != c10::prim::Return && (reader->kind() == c10::prim::Return || last->isBefore(reader)))
          last = reader;
      }
      dying[last].push_back(value);
    }
  }
  return dying;
}

}  // namespace mpsrun
