#include "graph/ir/graph.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/ir/constants.h>
#include <torch/jit.h>

#include <set>

namespace mpsrun {
namespace {

void collect(Block& block, std::vector<Node*>& nodes) {
  for (Node* node : block.nodes()) {
    nodes.push_back(node);
    for (Block* inner : node->blocks()) collect(*inner, nodes);
  }
}

bool mentions_tensor(const c10::Argument& argument) {
  c10::TypePtr type = argument.type();
  while (type->kind() == c10::TypeKind::ListType || type->kind() == c10::TypeKind::OptionalType)
    type = type->containedType(0);
  return type->kind() == c10::TypeKind::TensorType;
}

bool is_self(const Value* value) { return value == value->owningGraph()->inputs()[0]; }

}  // namespace

std::vector<Node*> all_nodes(Graph& graph) {
  std::vector<Node*> nodes;
  collect(*graph.block(), nodes);
  return nodes;
}

bool can_hold_tensors(const c10::TypePtr& type) {
  if (type->kind() == c10::TypeKind::TensorType || type->kind() == c10::TypeKind::AnyType) return true;
  return std::ranges::any_of(type->containedTypes(), can_hold_tensors);
}

bool is_operator(const Node& node) {
  const c10::FunctionSchema* schema = node.maybeSchema();
  if (schema == nullptr || schema->is_vararg() || schema->is_varret()) return false;
  // These must see the very tensors that autograd recorded.
  static const std::set<c10::Symbol> set_up_autograd{c10::Symbol::aten("requires_grad_"),
                                                     c10::Symbol::aten("retain_grad"), c10::Symbol::aten("detach_")};
  if (is_autograd_call(&node) || set_up_autograd.contains(node.kind())) return false;
  const auto& arguments = schema->arguments();
  if (!arguments.empty()) {
    const c10::TypeKind first = arguments[0].type()->kind();
    if (first == c10::TypeKind::DictType || (first == c10::TypeKind::ListType && arguments[0].alias_info()))
      return false;
  }
  return std::ranges::any_of(arguments, mentions_tensor) || std::ranges::any_of(schema->returns(), mentions_tensor);
}

bool is_pointwise(const Node& node) {
  const torch::jit::Operator* op = node.maybeOperator();
  return op != nullptr && op->isC10Op() && std::ranges::count(op->getTags(), at::Tag::pointwise) > 0;
}

bool writes_to_input(const Node& node, size_t index) {
  const c10::AliasInfo* alias = node.schema().arguments()[index].alias_info();
  return alias != nullptr && alias->isWrite();
}

std::optional<size_t> written_input(const Node& node, size_t result) {
  const c10::AliasInfo* returned = node.schema().returns()[result].alias_info();
  for (size_t i = 0; returned && i < node.inputs().size(); ++i) {
    if (writes_to_input(node, i) && node.schema().arguments()[i].alias_info()->beforeSets() == returned->beforeSets())
      return i;
  }
  return std::nullopt;
}

std::optional<size_t> aliased_input(const Node& node) {
  const auto& arguments = node.schema().arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].alias_info() && is_tensor(node.input(i))) return i;
  }
  return std::nullopt;
}

bool is_view(const Node& node) {
  const auto aliased = aliased_input(node);
  if (!aliased) return false;
  const torch::jit::Operator& op = node.getOperator();
  return !writes_to_input(node, *aliased) ||
         (op.isC10Op() && std::ranges::count(op.getTags(), at::Tag::inplace_view) > 0);
}

Value* named_input(const Node& node, const std::string& name) {
  const c10::FunctionSchema* schema = node.maybeSchema();
  const auto index = schema ? schema->argumentIndexWithName(name) : std::nullopt;
  return index ? node.input(static_cast<size_t>(*index)) : nullptr;
}

std::optional<at::Tensor> constant_tensor(const Value* value) {
  if (value->node()->kind() != c10::prim::Constant || !is_tensor(value)) return std::nullopt;
  return value->node()->t(c10::attr::value);
}

std::optional<c10::IValue> static_value(const Value* value, const torch::jit::Module& self) {
  if (is_self(value)) return c10::IValue(self._ivalue());
  const Node* node = value->node();
  if (node->kind() == c10::prim::unchecked_cast) return static_value(node->input(), self);
  if (node->kind() != c10::prim::GetAttr) return torch::jit::toIValue(value);
  const auto owner = static_value(node->input(), self);
  if (!owner || !owner->isObject()) return std::nullopt;
  return owner->toObjectRef().getAttr(node->s(c10::attr::name));
}

Value* insert_script(Graph& graph, const std::string& source, at::ArrayRef<Value*> inputs, Node* like) {
  static std::map<std::string, std::shared_ptr<torch::jit::CompilationUnit>> compiled;
  auto& unit = compiled[source];
  if (!unit) unit = torch::jit::compile(source);
  const auto body = torch::jit::toGraphFunction(*unit->get_functions().back()).optimized_graph()->copy();
  for (Node* node : all_nodes(*body)) {
    node->setSourceRange(like ? like->sourceRange() : torch::jit::SourceRange());
    if (like) node->setScope(like->scope());
    if (const auto stack = like ? like->callstack() : std::nullopt) node->setCallStack(*stack);
  }
  return torch::jit::insertGraph(graph, *body, inputs).at(0);
}

std::string new_attribute_name(const torch::jit::Module& module, const std::string& prefix) {
  size_t number = module.type()->numAttributes();
  while (module.hasattr(prefix + std::to_string(number))) ++number;
  return prefix + std::to_string(number);
}

std::string attribute_path(const Value* value) {
  const Node* node = value->node();
  if (node->kind() != c10::prim::GetAttr) return {};
  const std::string& name = node->s(c10::attr::name);
  if (is_self(node->input())) return name;
  const std::string owner = attribute_path(node->input());
  return owner.empty() ? owner : owner + '.' + name;
}

std::vector<Node*> all_code(const torch::jit::Module& module) {
  std::vector<Node*> nodes;
  for (torch::jit::Function* function : module._ivalue()->compilation_unit()->get_functions()) {
    if (!function->isGraphFunction()) continue;
    std::ranges::copy(all_nodes(*torch::jit::toGraphFunction(*function).graph()), std::back_inserter(nodes));
  }
  return nodes;
}

}  // namespace mpsrun
