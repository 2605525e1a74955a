#include "graph/adapt/constants.h"

#include <torch/csrc/jit/ir/constants.h>

#include "data/tensor/nested.h"

namespace mpsrun {
namespace {

Value* insert_attribute(Program& program, const c10::IValue& value, const c10::TypePtr& type) {
  const std::string name = new_attribute_name(program.self, "_mpsrun_constant_");
  program.self.register_attribute(name, c10::unshapedType(type), value);
  return program.graph->insertGetAttr(program.graph->inputs()[0], name);
}

Value* insert_construction(Program& program, const c10::IValue& value, const c10::TypePtr& type) {
  Graph& graph = *program.graph;
  if (value.isObject()) return insert_attribute(program, value, value.type());
  if (value.isTensor() || tensors_in(value).empty()) return graph.insertConstant(value);
  std::vector<Value*> keys;
  std::vector<Value*> items;
  const auto add = [&](std::vector<Value*>& to, const c10::IValue& item) {
    to.push_back(insert_construction(program, item, item.type()));
  };
  if (value.isGenericDict()) {
    const auto dict = value.toGenericDict();
    for (const auto& entry : dict) {
      add(keys, entry.key());
      add(items, entry.value());
    }
    return graph.insertNode(graph.createDict(dict.keyType(), dict.valueType(), keys, items))->output();
  }
  for (const c10::IValue& item : value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef())
    add(items, item);
  if (value.isList()) return graph.insertNode(graph.createList(value.toList().elementType(), items))->output();
  const auto tuple = type->cast<c10::TupleType>();
  return graph.insertNode(graph.createTuple(items, tuple && tuple->schema() ? tuple : nullptr))->output();
}

}  // namespace

void restore_traced_numbers(Graph& graph) {
  static const std::set<c10::Symbol> arithmetic{c10::aten::add, c10::aten::sub, c10::aten::mul, c10::aten::div};
  for (Node* node : all_nodes(graph)) {
    if (!arithmetic.contains(node->kind()) || !is_operator(*node) || node->schema().overload_name() != "Tensor")
      continue;
    const auto operand = constant_tensor(node->input(1));
    if (!operand || operand->dim() != 0) continue;
    const torch::jit::WithInsertPoint before(node);
    node->replaceInput(1, graph.insertConstant(operand->item()));
  }
}

void isolate_tensor_constants(Program& program) {
  const std::set<const Value*> written = written_values(program.graph);
  for (Node* node : all_nodes(*program.graph)) {
    if (node->kind() != c10::prim::Constant || !can_hold_tensors(node->output()->type())) continue;
    const c10::IValue value = torch::jit::toIValue(node->output()).value_or(c10::IValue());
    const bool is_written = written.contains(node->output());
    if (tensors_in(value).empty() || (value.isTensor() && !is_written)) continue;
    const torch::jit::WithInsertPoint before(node);
    const c10::TypePtr type = node->output()->type();
    node->output()->replaceAllUsesWith(is_written ? insert_attribute(program, value, type)
                                                  : insert_construction(program, value, type));
    node->destroy();
  }
}

}  // namespace mpsrun
