#include "graph/import/pt2/scope.h"

#include <torch/csrc/jit/ir/constants.h>

#include "base/text.h"
#include "base/wording.h"
#include "graph/ir/module_tree.h"
#include "graph/ir/source_lines.h"

namespace mpsrun::pt2 {
namespace {

std::string result_name_of(const Call& call) {
  if (call.outputs.empty()) return {};
  const Argument& first = call.outputs.front();
  return first.items.empty() ? first.name : first.items.front().name;
}

}  // namespace

std::vector<Value*> Scope::import(const std::vector<Value*>& inputs) {
  bind(source_.inputs, inputs);
  for (const Call& call : source_.calls) {
    Node* end = graph().insertPoint();
    Node* before = end->prev();
    import_call(call);
    for (Node* node = before->next(); node != end; node = node->next()) mark_origin(*node, call);
  }
  return flat_values_of(source_.outputs);
}

void Scope::import_call(const Call& call) {
  if (call.target.starts_with("torch.ops.higher_order.")) {
    import_control_flow(*this, call);
  } else if (call.target.starts_with("torch.ops.")) {
    import_operator(*this, call);
  } else {
    import_arithmetic(*this, call);
  }
}

// The stack trace becomes the node's source, as in a traced model. Nodes from subgraphs have theirs already.
void Scope::mark_origin(Node& node, const Call& call) {
  if (has_module_scope(node)) return;
  const std::string text = call.stack_trace + (importing_.names_calls ? line_naming_call(result_name_of(call)) : "");
  torch::jit::SourceRange& range = importing_.ranges_by_stack[text];
  if (!range.source() && !text.empty()) range = {std::make_shared<torch::jit::Source>(text + '\n'), 0, text.size()};
  torch::jit::ScopePtr& scope = importing_.scopes_by_module[call.module_path];
  if (!scope) scope = module_scope(call.module_path);
  node.setSourceRange(range);
  node.setScope(scope);
  for (Block* block : node.blocks()) {
    for (Node* inner : block->nodes()) mark_origin(*inner, call);
  }
}

Value* Scope::value_of(const Argument& argument) const {
  if (argument.kind == Argument::Kind::Name) {
    const auto found = values_.find(argument.name);
    if (found == values_.end()) throw damaged(concat("nothing computes ", excerpt(argument.name)));
    return found->second;
  }
  if (argument.kind != Argument::Kind::Constant) throw damaged("a list or a graph stands for a single value");
  if (!argument.constant.isDevice() || argument.constant.toDevice().is_meta())
    return graph().insertConstant(argument.constant);
  const bool is_cpu = argument.constant.toDevice().is_cpu();
  return graph().insertConstant(is_cpu ? c10::Device(at::kCPU) : importing_.plain_move_to.value_or(at::kCPU));
}

std::vector<Value*> Scope::flat_values_of(c10::ArrayRef<Argument> arguments) const {
  std::vector<Value*> values;
  for (const Argument& argument : arguments) {
    if (argument.kind == Argument::Kind::List) {
      std::ranges::copy(flat_values_of(argument.items), std::back_inserter(values));
    } else {
      values.push_back(value_of(argument));
    }
  }
  return values;
}

const TensorMeta* Scope::meta_of(const Argument& argument) const {
  if (argument.kind == Argument::Kind::List && !argument.items.empty()) return meta_of(argument.items.front());
  const auto found = source_.tensors.find(argument.name);
  return found == source_.tensors.end() ? nullptr : &found->second;
}

void Scope::bind(const std::vector<Argument>& outputs, const std::vector<Value*>& values) {
  if (outputs.size() != values.size())
    throw damaged(concat(count_of(values.size(), "value"), " go to ", count_of(outputs.size(), "name")));
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].kind == Argument::Kind::Name) {
      values_[outputs[i].name] = converted(values[i], outputs[i].type);
    } else if (outputs[i].kind == Argument::Kind::List) {
      bind(outputs[i].items,
           graph().insertNode(graph().createListUnpack(values[i], outputs[i].items.size()))->outputs().vec());
    }
  }
}

void insert_check(Value* condition, const std::string& message) {
  Graph& graph = *condition->owningGraph();
  Node* branch = graph.insertNode(graph.create(c10::prim::If, {condition}, 0));
  branch->addBlock();
  const torch::jit::WithInsertPoint otherwise(branch->addBlock());
  graph.insert(c10::prim::RaiseException, {message, "builtins.RuntimeError"});
}

Value* converted(Value* number, const c10::TypePtr& type) {
  using c10::TypeKind;
  static const std::map<TypeKind, c10::Symbol> conversions{{TypeKind::BoolType, c10::aten::Bool},
                                                           {TypeKind::IntType, c10::aten::Int},
                                                           {TypeKind::FloatType, c10::aten::Float}};
  const TypeKind from = number->type()->kind();
  const bool is_number = conversions.contains(from) || from == TypeKind::NumberType;
  if (from == type->kind() || !is_number || !conversions.contains(type->kind())) return number;
  return number->owningGraph()->insert(conversions.at(type->kind()), {number});
}

}  // namespace mpsrun::pt2
