#include "graph/import/pt2/input_checks.h"

#include <cmath>

#include "base/text.h"
#include "graph/import/pt2/scope.h"

namespace mpsrun::pt2 {
namespace {

void insert_checks_of_leaf(const UserInput& input, const AcceptedInput& accepted, Value* value) {
  Graph& graph = *value->owningGraph();
  const auto require = [&](c10::Symbol comparison, Value* found, const torch::jit::NamedValue& wanted) {
    insert_check(graph.insert(comparison, {found, wanted}),
                 concat("input ", input.name, " is outside what the model was exported for"));
  };
  if (input.fixed && !input.fixed->isNone()) require(c10::aten::eq, value, *input.fixed);
  if (input.tensor) {
    require(c10::aten::eq, graph.insert(c10::aten::dim, {value}), int64_t{std::ssize(accepted.sizes)});
    // As the argument of a cast, the dtype follows --dtype and --float64.
    Value* as_exported = graph.insert(c10::aten::to, {value, static_cast<int64_t>(input.tensor->dtype)});
    require(c10::aten::eq, graph.insert(c10::prim::dtype, {value}), graph.insert(c10::prim::dtype, {as_exported}));
  }
  for (int64_t dim = 0; dim < std::ssize(accepted.sizes); ++dim) {
    const AcceptedSize& range = accepted.sizes[dim];
    Value* size = input.tensor ? graph.insert(c10::aten::size, {value, dim}) : value;
    if (range.min) require(c10::aten::ge, size, *range.min);
    if (range.max) require(c10::aten::le, size, *range.max);
  }
}

class ExpressionWriter {
 public:
  ExpressionWriter(const std::vector<UserInput>& inputs, const std::vector<Value*>& leaves)
      : inputs_(inputs), leaves_(leaves), graph_(*leaves.front()->owningGraph()) {}

  // It must be one that `evaluate` can read.
  Value* insert(const Expression& expression) {
    static const std::map<std::string, std::string> functions{
        {"+", "add"},           {"-", "sub"},        {"*", "mul"},
        {"/", "truediv"},       {"//", "floordiv"},  {"%", "mod"},
        {"==", "eq"},           {"!=", "ne"},        {"<", "lt"},
        {"<=", "le"},           {">", "gt"},         {">=", "ge"},
        {"and", "and_"},        {"or", "or_"},       {"not", "sym_not"},
        {"max", "sym_max"},     {"min", "sym_min"},  {"if", "sym_ite"},
        {"float", "sym_float"}, {"sqrt", "sym_sqrt"}};
    if (!expression.variable.empty()) return insert_variable(expression.variable);
    const std::string& operation = expression.operation;
    if (operation.empty()) return insert_number(expression.number);
    std::vector<Value*> operands;
    for (const Expression& operand : expression.operands) {
      Value* value = insert(operand);
      operands.push_back(operation == "and" || operation == "or" ? converted(value, c10::BoolType::get()) : value);
    }
    const std::string name = functions.contains(operation) ? functions.at(operation) : operation;
    if (operands.size() == 1 || operation == "if") return arithmetic_.insert(name, operands);
    Value* result = operands.front();
    for (Value* next : c10::ArrayRef(operands).slice(1)) result = arithmetic_.insert(name, {result, next});
    return result;
  }

 private:
  Value* insert_number(double number) {
    const bool is_whole = number == std::trunc(number) && std::abs(number) < 0x1p63;
    return graph_.insertConstant(is_whole ? c10::IValue(static_cast<int64_t>(number)) : c10::IValue(number));
  }

  Value* insert_variable(const std::string& variable) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const std::string& name = inputs_[i].name;
      if (variable == name) return leaves_[i];
      const auto& tensor = inputs_[i].tensor;
      if (!tensor) continue;
      if (variable == name + ".storage_offset") return graph_.insert(c10::Symbol::aten("storage_offset"), {leaves_[i]});
      for (int64_t dim = 0; dim < std::ssize(tensor->sizes); ++dim) {
        if (variable == concat(name, ".shape[", dim, ']')) return graph_.insert(c10::aten::size, {leaves_[i], dim});
        if (variable == concat(name, ".stride[", dim, ']')) return graph_.insert(c10::aten::stride, {leaves_[i], dim});
      }
    }
    throw damaged("a guard names no input");
  }

  const std::vector<UserInput>& inputs_;
  const std::vector<Value*>& leaves_;
  Graph& graph_;
  Arithmetic arithmetic_;
};

}  // namespace

void insert_input_checks(const Signature& signature, const InputRules& rules, const std::vector<Value*>& leaves) {
  if (leaves.empty()) return;
  const std::vector<AcceptedInput> accepted = rules.accepted_inputs();
  for (size_t i = 0; i < leaves.size(); ++i) insert_checks_of_leaf(signature.inputs()[i], accepted[i], leaves[i]);
  ExpressionWriter writer(signature.inputs(), leaves);
  for (const Expression& requirement : rules.requirements()) {
    insert_check(converted(writer.insert(requirement), c10::BoolType::get()),
                 "the model was exported for " + to_text(requirement));
  }
}

}  // namespace mpsrun::pt2
