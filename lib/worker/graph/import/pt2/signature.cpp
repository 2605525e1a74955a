#include "graph/import/pt2/signature.h"

#include <ATen/ops/zeros.h>

#include "base/text.h"
#include "graph/import/pt2/nesting.h"

namespace mpsrun::pt2 {
namespace {

UserInput user_input(const Argument& argument, const Subgraph& graph) {
  UserInput input;
  if (argument.kind == Argument::Kind::Constant) {
    input.fixed = argument.constant;
  } else if (graph.tensors.contains(argument.name)) {
    input.tensor = graph.tensors.at(argument.name);
  } else if (graph.integers.contains(argument.name)) {
    input.integer = graph.integers.at(argument.name);
  } else {
    throw damaged("an input is not described");
  }
  return input;
}

}  // namespace

c10::IValue UserInput::example() const {
  if (tensor) return at::zeros({}, tensor->dtype).expand(tensor->example_shape());
  return integer ? integer->example : fixed.value_or(c10::IValue());
}

Signature::Signature(const Program& program) : tree_(program.parameters) {
  std::vector<std::string> names;
  for (size_t i = 0; i < tree_.children.size(); ++i) add_leaf_names(tree_.children[i], tree_.keys[i], names);
  for (size_t i = 0; i < program.input_roles.size(); ++i) {
    if (program.input_roles[i].kind == Role::Kind::User)
      inputs_.push_back(user_input(program.graph.inputs[i], program.graph));
  }
  if (inputs_.size() != names.size() || std::set(names.begin(), names.end()).size() != names.size())
    throw damaged("its parameters do not fit its graph's inputs");
  for (size_t i = 0; i < names.size(); ++i) inputs_[i].name = names[i];

  auto next = inputs_.begin();
  for (size_t i = 0; i < tree_.children.size(); ++i) {
    const c10::TypePtr type =
        input_type(tree_.children[i], [&] { return c10::unshapedType(next++->example().type()); });
    const bool is_leaf = tree_.children[i].kind == Tree::Kind::Leaf;
    parameters_.emplace_back(tree_.keys[i], type, std::nullopt, is_leaf ? std::prev(next)->fixed : std::nullopt);
  }
}

std::vector<c10::IValue> Signature::arguments_of(const std::vector<c10::IValue>& leaves) const {
  std::vector<c10::IValue> arguments;
  arguments.reserve(parameters_.size());
  size_t next = 0;
  for (size_t i = 0; i < parameters_.size(); ++i)
    arguments.push_back(build_input(tree_.children[i], parameters_[i].type(), [&] { return leaves.at(next++); }));
  return arguments;
}

Leaves Signature::leaves_of(const std::vector<c10::IValue>& arguments) const {
  Leaves leaves;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    visit_leaves(arguments.at(i), parameters_[i].name(),
                 [&](const std::string& name, const c10::IValue& leaf) { leaves.push_back({name, leaf}); });
  }
  return leaves;
}

}  // namespace mpsrun::pt2
