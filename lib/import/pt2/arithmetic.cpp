// Python's arithmetic on sizes, and on numbers that were read from tensors.
#include "base/text.h"
#include "base/wording.h"
#include "import/pt2/scope.h"

namespace mpsrun::pt2 {
namespace {

// What the export computes, in TorchScript. Binding the result gives it the type that the export recorded.
const std::map<std::string, std::string>& formulas() {
  static const std::map<std::string, std::string> all{{"add", "a + b"},
                                                      {"sub", "a - b"},
                                                      {"mul", "a * b"},
                                                      {"truediv", "a / b"},
                                                      {"floordiv", "a // b"},
                                                      {"mod", "a % b"},
                                                      {"pow", "a ** b"},
                                                      {"neg", "-a"},
                                                      {"pos", "a"},
                                                      {"abs", "abs(a)"},
                                                      {"eq", "a == b"},
                                                      {"ne", "a != b"},
                                                      {"lt", "a < b"},
                                                      {"le", "a <= b"},
                                                      {"gt", "a > b"},
                                                      {"ge", "a >= b"},
                                                      {"and_", "a & b"},
                                                      {"or_", "a | b"},
                                                      {"xor", "a ^ b"},
                                                      {"lshift", "a << b"},
                                                      {"rshift", "a >> b"},
                                                      {"trunc", "int(a)"},
                                                      {"floor", "torch.floor(a)"},
                                                      {"ceil", "torch.ceil(a)"},
                                                      {"round", "torch.round(a)"},
                                                      {"sym_int", "int(a)"},
                                                      {"sym_float", "float(a)"},
                                                      {"sym_not", "a == 0"},
                                                      {"sym_max", "max(a, b)"},
                                                      {"sym_min", "min(a, b)"},
                                                      {"sym_ite", "b if a != 0 else c"},
                                                      {"sym_sqrt", "torch.sqrt(a)"},
                                                      {"_sym_sqrt", "torch.sqrt(a)"}};
  return all;
}

}  // namespace

void import_arithmetic(Scope& scope, const Call& call) {
  const auto formula = formulas().find(call.target.substr(call.target.rfind('.') + 1));
  std::vector<Value*> operands = scope.flat_values_of(call.inputs);
  if (formula == formulas().end() || operands.size() > 3 || std::ranges::any_of(operands, is_tensor))
    throw unsupported("a call of " + excerpt(call.target),
                      "Export it after run_decompositions(), or without that call.");
  std::vector<std::string> parameters;
  for (Value*& operand : operands) {
    if (operand->type()->kind() == c10::TypeKind::BoolType) operand = converted(operand, c10::IntType::get());
    parameters.push_back(concat(static_cast<char>('a' + parameters.size()), ": ", operand->type()->annotation_str()));
  }
  const std::string source = concat("def formula(", join(parameters), "):\n  return ", formula->second, '\n');
  scope.bind(call.outputs, {insert_script(scope.graph(), source, operands)});
}

}  // namespace mpsrun::pt2
