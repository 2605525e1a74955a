#include "graph/ir/whole_graph.h"

#include <torch/csrc/jit/api/function_impl.h>

#include "base/text.h"
#include "graph/ir/dead_code.h"

namespace mpsrun {
namespace {

using torch::jit::Module;
using torch::jit::WithInsertPoint;

Value* inline_call(Graph& graph, torch::jit::Function& function, at::ArrayRef<Value*> inputs) {
  return torch::jit::insertGraph(graph, *torch::jit::toGraphFunction(function).optimized_graph(), inputs).at(0);
}

bool is_none(const Value* value) { return value->type()->kind() == c10::TypeKind::NoneType; }

// Does what Module::operator() does around forward.
Value* inline_with_hooks(Graph& graph, const Module& module, std::vector<Value*> arguments) {
  Value* self = graph.inputs()[0];
  const auto packed = [&] { return graph.insertNode(graph.createTuple(arguments))->output(); };
  for (torch::jit::Function* hook : module.type()->getForwardPreHooks()) {
    Value* changed = inline_call(graph, *hook, {self, packed()});
    if (changed->type()->kind() == c10::TypeKind::TupleType) {
      arguments = graph.insertNode(graph.createTupleUnpack(changed))->outputs().vec();
    } else if (!is_none(changed)) {
      arguments = {changed};
    }
  }
  std::vector<Value*> inputs{self};
  inputs.insert(inputs.end(), arguments.begin(), arguments.end());
  Value* result = inline_call(graph, module.get_method("forward").function(), inputs);
  for (torch::jit::Function* hook : module.type()->getForwardHooks()) {
    Value* changed = inline_call(graph, *hook, {self, packed(), result});
    if (!is_none(changed)) result = changed;
  }
  return result;
}

// The call with `receiver`, which is known to be the module `target`, inlined at the insert point.
Value* inline_method(Node& call, Value* receiver, const Module& target) {
  std::vector<Value*> inputs = call.inputs().vec();
  inputs[0] = receiver->setType(target.type());
  return inline_call(*receiver->owningGraph(), target.get_method(call.s(c10::attr::name)).function(), inputs);
}

// `self.layers[key].forward(x)` as a chain of branches, one a submodule.
Value* inline_by_key(Node& call, const std::vector<torch::jit::NameModule>& children, size_t index) {
  Graph& graph = *call.owningGraph();
  Node* lookup = call.input(0)->node();
  if (index == children.size()) {
    graph.insert(c10::prim::RaiseException, {"no submodule has that index or key", "builtins.KeyError"});
    return graph.insertNode(graph.createUninitialized(call.output()->type()))->output();
  }
  const std::string& name = children[index].name;
  const bool by_number = lookup->input(1)->type()->kind() == c10::TypeKind::IntType;
  const c10::IValue key = by_number ? c10::IValue(parse_integer(name).value_or(-1)) : c10::IValue(name);
  Node* branch = graph.insertNode(graph.create(c10::prim::If, {graph.insert(c10::aten::eq, {lookup->input(1), key})}));
  for (const bool taken : {true, false}) {
    Block* block = branch->addBlock();
    const WithInsertPoint inside(block);
    block->registerOutput(taken
                              ? inline_method(call, graph.insertGetAttr(lookup->input(0), name), children[index].value)
                              : inline_by_key(call, children, index + 1));
  }
  return branch->output()->setType(call.output()->type());
}

// Returns false for a call whose target only the run can tell, or that is written in C++.
bool inline_interface_call(Node& call, const Module& module) {
  const Node* source = call.input(0)->node();
  const bool by_key = source->kind() == c10::prim::ModuleContainerIndex;
  const auto known = static_value(by_key ? source->input(0) : call.input(0), module);
  if (!known || !known->isModule()) return false;
  const Module target(known->toObject());
  std::vector<torch::jit::NameModule> children;
  for (const auto& child : target.named_children()) children.push_back(child);

  const WithInsertPoint before(&call);
  call.output()->replaceAllUsesWith(by_key ? inline_by_key(call, children, 0)
                                           : inline_method(call, call.input(0), target));
  call.destroy();
  return true;
}

// Two threads crash MPS, so forked work runs in place. A future that is still needed only wraps the result.
bool inline_fork(Node& fork) {
  Graph& graph = *fork.owningGraph();
  const auto body = fork.g(c10::attr::Subgraph);
  if (body->nodes().begin() == body->nodes().end()) return false;
  const WithInsertPoint before(&fork);
  torch::jit::GraphFunction function("fork", body, nullptr);
  Value* result = inline_call(graph, function, fork.inputs());
  for (const torch::jit::Use& use : torch::jit::use_list(fork.output()->uses())) {
    if (use.user->kind() != c10::aten::wait) continue;
    use.user->output()->replaceAllUsesWith(result);
    use.user->destroy();
  }
  if (!fork.output()->hasUses()) {
    fork.destroy();
    return true;
  }
  const auto identity = std::make_shared<Graph>();
  identity->registerOutput(identity->addInput()->setType(result->type()));
  fork.removeAllInputs();
  fork.addInput(result);
  fork.g_(c10::attr::Subgraph, identity);
  return true;
}

bool inline_remaining_calls(Graph& graph, const Module& module) {
  bool changed = false;
  for (const c10::Symbol kind : {c10::prim::CallMethod, c10::prim::fork}) {
    std::vector<Node*> nodes = all_nodes(graph);
    std::erase_if(nodes, [&](const Node* node) { return node->kind() != kind; });
    for (Node* node : nodes) {
      changed = (kind == c10::prim::fork ? inline_fork(*node) : inline_interface_call(*node, module)) || changed;
    }
  }
  return changed;
}

std::shared_ptr<Graph> inlined_graph(const Module& module, const std::string& method, bool has_hooks) {
  torch::jit::Function& function = module.get_method(method).function();
  auto graph = std::make_shared<Graph>();
  for (const c10::Argument& parameter : function.getSchema().arguments()) {
    graph->addInput()->setType(parameter.type());
  }
  graph->registerOutput(has_hooks ? inline_with_hooks(*graph, module, graph->inputs().slice(1).vec())
                                  : inline_call(*graph, function, graph->inputs()));
  while (inline_remaining_calls(*graph, module)) {
  }
  remove_dead_code(graph);
  return graph;
}

}  // namespace

std::shared_ptr<Graph> whole_graph(const Module& module, const std::string& method) {
  return inlined_graph(module, method, method == "forward");
}

std::shared_ptr<Graph> graph_without_hooks(const Module& module, const std::string& method) {
  return inlined_graph(module, method, false);
}

bool calls_autograd(Graph& graph) { return std::ranges::any_of(all_nodes(graph), is_autograd_call); }

}  // namespace mpsrun
