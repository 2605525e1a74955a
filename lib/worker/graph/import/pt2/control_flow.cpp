// torch.export's higher-order operators: those that take a graph.
#include "base/text.h"
#include "base/wording.h"
#include "graph/import/pt2/scope.h"

namespace mpsrun::pt2 {
namespace {

using torch::jit::WithInsertPoint;
using Values = std::vector<Value*>;

Values joined(Values first, const Values& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Values operands_from(const Scope& scope, const Call& call, size_t first) {
  return scope.flat_values_of(c10::ArrayRef(call.inputs).slice(first));
}

Values inline_graph(const Scope& outer, const Argument& graph, const Values& inputs,
                    std::optional<c10::DeviceType> autocast) {
  if (!graph.graph) throw damaged("a branch, loop or block has no graph");
  return Scope(outer.importing(), *graph.graph, autocast).import(inputs);
}

Values inline_graph(const Scope& outer, const Argument& graph, const Values& inputs) {
  return inline_graph(outer, graph, inputs, outer.autocast());
}

Value* as_condition(Value* value) {
  return is_tensor(value) ? value->owningGraph()->insert(c10::aten::Bool, {value})
                          : converted(value, c10::BoolType::get());
}

void require_same_types(const Values& a, const Values& b) {
  const auto is_alike = [](const Value* x, const Value* y) { return x->type()->kind() == y->type()->kind(); };
  if (!std::ranges::equal(a, b, is_alike)) throw damaged("the results of a branch or loop change their types");
}

// (enabled, graph, operands...). mpsrun computes no gradients for an exported model.
Values import_grad_mode(const Scope& scope, const Call& call) {
  return inline_graph(scope, call.inputs.at(1), operands_from(scope, call, 2));
}

// (device type, dtype, enabled, cache, graph, operands...)
Values import_autocast(const Scope& scope, const Call& call) {
  const c10::DeviceType device = c10::Device(call.inputs.at(0).constant.toStringRef()).type();
  std::optional<c10::DeviceType> autocast = scope.autocast();
  if (call.inputs.at(2).constant.toBool()) {
    autocast = device;
  } else if (autocast == device) {
    autocast.reset();
  }
  return inline_graph(scope, call.inputs.at(4), operands_from(scope, call, 5), autocast);
}

// (graph, name, operands...)
Values import_region(const Scope& scope, const Call& call) {
  return inline_graph(scope, call.inputs.at(0), operands_from(scope, call, 2));
}

// (condition, graph, graph, operands)
Values import_cond(const Scope& scope, const Call& call) {
  Graph& graph = scope.graph();
  const Values operands = operands_from(scope, call, 3);
  Node* branch = graph.insertNode(graph.create(c10::prim::If, {as_condition(scope.value_of(call.inputs.at(0)))}, 0));
  for (const size_t side : {1, 2}) {
    Block* block = branch->addBlock();
    const WithInsertPoint inside(block);
    for (Value* result : inline_graph(scope, call.inputs.at(side), operands)) block->registerOutput(result);
  }
  require_same_types(branch->blocks()[0]->outputs().vec(), branch->blocks()[1]->outputs().vec());
  for (const Value* result : branch->blocks()[0]->outputs())
    branch->addOutput()->setType(c10::unshapedType(result->type()));
  return branch->outputs().vec();
}

// The body gets the turn's number and the carried values. It returns whether to go on, and then their next values.
Values insert_loop(Value* most_turns, Value* starts, const Values& carried,
                   const std::function<Values(Value* turn, const Values& carried)>& body) {
  Graph& graph = *starts->owningGraph();
  Node* loop = graph.insertNode(graph.create(c10::prim::Loop, joined({most_turns, starts}, carried), 0));
  Block* block = loop->addBlock();
  Value* turn = block->addInput()->setType(c10::IntType::get());
  for (const Value* value : carried) {
    block->addInput()->setType(c10::unshapedType(value->type()));
    loop->addOutput()->setType(c10::unshapedType(value->type()));
  }
  const WithInsertPoint inside(block);
  for (Value* result : body(turn, block->inputs().slice(1).vec())) block->registerOutput(result);
  require_same_types(block->outputs().slice(1).vec(), carried);
  return loop->outputs().vec();
}

// (condition's graph, body's graph, carried values, other operands)
Values import_while_loop(const Scope& scope, const Call& call) {
  const Values others = operands_from(scope, call, 3);
  const auto goes_on = [&](const Values& carried) {
    return as_condition(inline_graph(scope, call.inputs.at(0), joined(carried, others)).at(0));
  };
  const Values initial = scope.flat_values_of(call.inputs.at(2));
  Value* unbounded = scope.graph().insertConstant(std::numeric_limits<int64_t>::max());
  return insert_loop(unbounded, goes_on(initial), initial, [&](Value* /*turn*/, const Values& carried) {
    const Values next = inline_graph(scope, call.inputs.at(1), joined(carried, others));
    return joined({goes_on(next)}, next);
  });
}

// Runs the body for each row of `sequences`. Its first results are carried, and the others are stacked.
Values insert_scan(const Scope& scope, const Argument& body, const Values& initial, const Values& sequences,
                   const Values& others) {
  Graph& graph = scope.graph();
  if (!body.graph || body.graph->outputs.size() < initial.size()) throw damaged("a loop has too few results");
  Values rows(body.graph->outputs.size() - initial.size());
  for (Value*& list : rows) list = graph.insertNode(graph.createList(c10::TensorType::get(), {}))->output();
  Value* always = graph.insertConstant(true);
  Value* length = graph.insert(c10::aten::size, {sequences.at(0), 0});
  Values results = insert_loop(length, always, initial, [&](Value* turn, const Values& carried) {
    Values inputs = carried;
    for (Value* sequence : sequences) inputs.push_back(graph.insert(c10::aten::select, {sequence, 0, turn}));
    Values next = inline_graph(scope, body, joined(inputs, others));
    for (size_t i = 0; i < rows.size(); ++i) graph.insert(c10::aten::append, {rows[i], next.at(carried.size() + i)});
    next.resize(carried.size());
    return joined({always}, next);
  });
  for (Value* list : rows) results.push_back(graph.insert(c10::aten::stack, {list}));
  return results;
}

// (graph, sequences, other operands)
Values import_map(const Scope& scope, const Call& call) {
  return insert_scan(scope, call.inputs.at(0), {}, scope.flat_values_of(call.inputs.at(1)),
                     operands_from(scope, call, 2));
}

// (graph, carried values, sequences, other operands)
Values import_scan(const Scope& scope, const Call& call) {
  return insert_scan(scope, call.inputs.at(0), scope.flat_values_of(call.inputs.at(1)),
                     scope.flat_values_of(call.inputs.at(2)), operands_from(scope, call, 3));
}

// (token, operator, operands...). The token only orders effects, and nodes keep their order anyway.
void import_with_effects(Scope& scope, const Call& call) {
  if (call.inputs.size() < 2 || call.outputs.empty()) throw damaged("an effect has no operator");
  Call inner = call;
  inner.target = call.inputs[1].constant.toStringRef();
  inner.inputs.erase(inner.inputs.begin(), inner.inputs.begin() + 2);
  inner.outputs.erase(inner.outputs.begin());
  import_operator(scope, inner);
  scope.bind({call.outputs.front()}, {scope.value_of(call.inputs.front())});
}

}  // namespace

void import_control_flow(Scope& scope, const Call& call) {
  static const std::map<std::string, Values (*)(const Scope&, const Call&)> importers{
      {"wrap_with_set_grad_enabled", import_grad_mode},
      {"wrap_with_autocast", import_autocast},
      {"invoke_subgraph", import_region},
      {"cond", import_cond},
      {"while_loop", import_while_loop},
      {"map_impl", import_map},
      {"scan", import_scan}};
  const std::string name = call.target.substr(call.target.rfind('.') + 1);
  if (name == "with_effects") {
    import_with_effects(scope, call);
    return;
  }
  if (!importers.contains(name)) {
    throw unsupported("the higher-order operator " + excerpt(name),
                      name.starts_with("auto_functionalized")
                          ? "Save it without run_decompositions()."
                          : "Write that part with plain operators, and export it again.");
  }
  const Values results = importers.at(name)(scope, call);
  std::vector<Argument> outputs;
  for (const Argument& output : call.outputs)
    std::ranges::copy(output.kind == Argument::Kind::List ? output.items : std::vector{output},
                      std::back_inserter(outputs));
  // A block without results has a None in their place.
  if (!results.empty()) scope.bind(outputs, results);
}

}  // namespace mpsrun::pt2
