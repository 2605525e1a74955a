#include "graph/import/pt2/arithmetic.h"

#include <torch/csrc/jit/ir/constants.h>

#include <cmath>

#include "base/text.h"
#include "base/wording.h"
#include "graph/import/pt2/scope.h"

namespace mpsrun::pt2 {
namespace {

constexpr double beyond_int64 = 0x1p63;

// A product of two sizes counts elements, and so cannot overflow.
constexpr double bound_of_size = 0x1p31;

constexpr const char* too_large = "the model computes a whole number that does not fit 64 bits";

// Only 0, 1 and -1 stay in range for more than 64 turns.
constexpr const char* integer_power = R"(result = 1
  for _ in range(min(b, 64 + b % 2)):
    result *= a
  return result)";

constexpr const char* float_remainder = R"(rest = torch.fmod(a, b)
  if rest == 0:
    return torch.copysign(rest, b)
  return rest + b if (rest < 0) != (b < 0) else rest)";

constexpr const char* float_quotient = R"(rest = torch.fmod(a, b)
  whole = torch.round((a - rest) / b)
  if rest != 0 and (rest < 0) != (b < 0):
    whole -= 1
  return torch.copysign(whole, a / b))";

// The body of a function of a, b and c.
struct Formula {
  size_t operands = 2;
  const char* of_integers = nullptr;  // Null if they are made floats first.
  const char* of_floats = nullptr;    // Null if it is the same.
  const char* estimate = nullptr;     // Of an integer that may overflow, as a float.
};

// libtorch takes `a == a` for true, even of NaN.
const std::map<std::string, Formula>& formulas() {
  static const std::map<std::string, Formula> all{{"add", {2, "return a + b", nullptr, "float(a) + b"}},
                                                  {"sub", {2, "return a - b", nullptr, "float(a) - b"}},
                                                  {"mul", {2, "return a * b", nullptr, "float(a) * b"}},
                                                  {"truediv", {2, nullptr, "return a / b"}},
                                                  {"floordiv", {2, "return a // b", float_quotient}},
                                                  {"mod", {2, "return a - a // b * b", float_remainder}},
                                                  {"pow", {2, integer_power, "return a ** b", "float(a) ** b"}},
                                                  {"neg", {1, "return -a", nullptr, "-float(a)"}},
                                                  {"pos", {1, "return a"}},
                                                  {"abs", {1, "return abs(a)", nullptr, "abs(float(a))"}},
                                                  {"eq", {2, "return a == b", "return (a <= b) & (a >= b)"}},
                                                  {"ne", {2, "return a != b", "return not ((a <= b) & (a >= b))"}},
                                                  {"lt", {2, "return a < b"}},
                                                  {"le", {2, "return a <= b"}},
                                                  {"gt", {2, "return a > b"}},
                                                  {"ge", {2, "return a >= b"}},
                                                  {"and_", {2, "return a & b"}},
                                                  {"or_", {2, "return a | b"}},
                                                  {"xor", {2, "return a ^ b"}},
                                                  {"lshift", {2, "return a << min(b, 63)", nullptr, "a * 2.0 ** b"}},
                                                  {"rshift", {2, "return a >> min(b, 63)"}},
                                                  {"trunc", {1, "return a", "return int(a)"}},
                                                  {"sym_int", {1, "return a", "return int(a)"}},
                                                  {"floor", {1, "return a", "return torch.floor(a)"}},
                                                  {"ceil", {1, "return a", "return torch.ceil(a)"}},
                                                  {"round", {1, "return a", "return int(torch.round(a))"}},
                                                  {"sym_float", {1, nullptr, "return a"}},
                                                  {"sym_not", {1, "return a == 0"}},
                                                  {"sym_max", {2, "return max(a, b)", "return b if b > a else a"}},
                                                  {"sym_min", {2, "return min(a, b)", "return b if b < a else a"}},
                                                  {"sym_ite", {3, "return b if a != 0 else c"}},
                                                  {"sym_sqrt", {1, nullptr, "return torch.sqrt(a)"}},
                                                  {"_sym_sqrt", {1, nullptr, "return torch.sqrt(a)"}}};
  return all;
}

bool is_float(const Value* number) { return number->type()->kind() == c10::TypeKind::FloatType; }

bool rounds(const std::string& name) {
  return name == "trunc" || name == "sym_int" || name == "floor" || name == "ceil" || name == "round";
}

std::optional<double> constant_number(const Value* number) {
  const auto known = torch::jit::toIValue(number);
  return known && known->isScalar() ? std::optional(known->toScalar().toDouble()) : std::nullopt;
}

Value* insert_body(const std::string& body, const std::vector<Value*>& operands) {
  std::vector<std::string> parameters;
  parameters.reserve(operands.size());
  for (const Value* operand : operands)
    parameters.push_back(concat(static_cast<char>('a' + parameters.size()), ": ", operand->type()->annotation_str()));
  return insert_script(*operands.front()->owningGraph(), concat("def formula(", join(parameters), "):\n  ", body, '\n'),
                       operands);
}

// From those of the first and the last operand.
double bound_of_result(const std::string& name, double a, double b, bool last_is_integer) {
  if (name == "add" || name == "sub" || name == "sym_max" || name == "sym_min") return a + b;
  if (name == "mul") return a * b;
  if (name == "pow") return last_is_integer ? std::pow(std::max(a, 1.0), b) : HUGE_VAL;
  if (name == "lshift") return a * std::exp2(b);
  if (name == "floordiv" || name == "truediv") return last_is_integer ? a : HUGE_VAL;
  if (name == "mod") return last_is_integer ? b : HUGE_VAL;
  const bool keeps_size = rounds(name) || name == "neg" || name == "pos" || name == "abs" || name == "sym_float";
  return keeps_size ? a + 1 : HUGE_VAL;
}

}  // namespace

double Arithmetic::bound_of(const Value* number) const {
  if (const auto constant = constant_number(number)) return std::isnan(*constant) ? HUGE_VAL : std::abs(*constant);
  if (number->node()->kind() == c10::aten::size) return bound_of_size;
  const double bound = bounds_.contains(number) ? bounds_.at(number) : HUGE_VAL;
  return is_float(number) ? bound : std::min(bound, beyond_int64);
}

void Arithmetic::insert_preconditions(const std::string& name, const std::vector<Value*>& operands) const {
  Value* last = operands.back();
  const std::optional<double> constant = constant_number(last);
  const bool divides = name == "truediv" || (is_float(last) && (name == "floordiv" || name == "mod"));
  if (divides && constant.value_or(0) == 0)
    insert_check(insert_body("return a != 0", {last}), "the model divides a number by zero");
  const bool counts = name == "lshift" || name == "rshift" || (name == "pow" && !is_float(last));
  if (counts && constant.value_or(-1) < 0)
    insert_check(insert_body("return a >= 0", {last}), "the model gives a whole number a negative exponent or shift");
  if (rounds(name) && is_float(last) && bound_of(last) >= beyond_int64)
    insert_check(insert_body("return abs(a) < 2.0 ** 63", {last}), too_large);
}

Value* Arithmetic::insert(const std::string& name, std::vector<Value*> operands) {
  const auto found = formulas().find(name);
  if (found == formulas().end() || operands.size() != found->second.operands) return nullptr;
  const Formula& formula = found->second;
  const double bound =
      bound_of_result(name, bound_of(operands.front()), bound_of(operands.back()), !is_float(operands.back()));
  const bool is_reciprocal = name == "pow" && constant_number(operands.back()).value_or(0) < 0;
  const bool in_floats = formula.of_integers == nullptr || is_reciprocal || std::ranges::any_of(operands, is_float);
  for (Value*& operand : operands) {
    const std::optional<double> constant = in_floats ? constant_number(operand) : std::nullopt;
    const c10::TypePtr type = in_floats ? c10::TypePtr(c10::FloatType::get()) : c10::IntType::get();
    operand = constant ? operand->owningGraph()->insertConstant(*constant) : converted(operand, type);
  }
  insert_preconditions(name, operands);
  Value* result = insert_body(in_floats && formula.of_floats ? formula.of_floats : formula.of_integers, operands);
  if (!in_floats && formula.estimate && bound >= beyond_int64) {
    // A result that has wrapped is off by 2 to the 64th.
    Value* estimate = insert_body(concat("return ", formula.estimate), operands);
    insert_check(insert_body("return not abs(a - b) > 1e18", {estimate, result}), too_large);
  }
  bounds_.try_emplace(result, std::isnan(bound) || is_reciprocal ? HUGE_VAL : bound);
  return result;
}

void import_arithmetic(Scope& scope, const Call& call) {
  const std::vector<Value*> operands = scope.flat_values_of(call.inputs);
  const std::string name = call.target.substr(call.target.rfind('.') + 1);
  Value* result =
      std::ranges::any_of(operands, is_tensor) ? nullptr : scope.importing().arithmetic.insert(name, operands);
  if (result == nullptr)
    throw unsupported("a call of " + excerpt(call.target),
                      "Export it after run_decompositions(), or without that call.");
  // This gives it the type that the export recorded.
  scope.bind(call.outputs, {result});
}

}  // namespace mpsrun::pt2
