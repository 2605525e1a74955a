#include "graph/import/pt2/expression.h"

#include <array>
#include <cmath>
#include <set>
#include <stdexcept>
#include <utility>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun::pt2 {
namespace {

// Expressions are walked by recursion, and a chain of sums is as deep as it is long.
constexpr size_t most_operations = 1000;

// The loosest first. Within a level, an operator stands before any that it starts with.
const std::vector<std::vector<std::string>>& binary_operators() {
  static const std::vector<std::vector<std::string>> levels{
      {"or"}, {"and"}, {"==", "!=", "<=", ">=", "<", ">"}, {"+", "-"}, {"*", "//", "/", "%"}};
  return levels;
}
constexpr size_t level_of_not = 2;

// Tighter than all for anything else.
size_t level_of(const std::string& operation) {
  const auto has_it = [&](const std::vector<std::string>& level) { return std::ranges::count(level, operation) > 0; };
  return std::ranges::find_if(binary_operators(), has_it) - binary_operators().begin();
}

std::string python_name(const std::string& function) {
  static const std::map<std::string, std::string> names{{"Add", "+"},
                                                        {"Mul", "*"},
                                                        {"Rational", "/"},
                                                        {"FloorDiv", "//"},
                                                        {"CleanDiv", "//"},
                                                        {"IntTrueDiv", "/"},
                                                        {"FloatTrueDiv", "/"},
                                                        {"Mod", "%"},
                                                        {"PythonMod", "%"},
                                                        {"Pow", "pow"},
                                                        {"PowByNatural", "pow"},
                                                        {"Max", "max"},
                                                        {"Min", "min"},
                                                        {"sym_max", "max"},
                                                        {"sym_min", "min"},
                                                        {"ToFloat", "float"},
                                                        {"sym_float", "float"},
                                                        {"TruncToInt", "trunc"},
                                                        {"sym_int", "trunc"},
                                                        {"int", "trunc"},
                                                        {"FloorToInt", "floor"},
                                                        {"CeilToInt", "ceil"},
                                                        {"ceiling", "ceil"},
                                                        {"_sym_sqrt", "sqrt"}};
  const std::string name = function.substr(function.rfind('.') + 1);
  return names.contains(name) ? names.at(name) : name;
}

bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

class Parser {
 public:
  explicit Parser(std::string_view text) : rest_(text) {}

  Expression whole() {
    Expression parsed = conditional();
    require(trim(rest_).empty());
    return parsed;
  }

 private:
  static void require(bool is_valid) {
    if (!is_valid) throw std::invalid_argument("no expression");
  }

  bool take(std::string_view token) {
    rest_ = trim(rest_);
    const bool goes_on =
        is_word_character(token.back()) && rest_.size() > token.size() && is_word_character(rest_[token.size()]);
    if (!rest_.starts_with(token) || goes_on) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::string word() {
    rest_ = trim(rest_);
    const size_t length = std::ranges::find_if_not(rest_, is_word_character) - rest_.begin();
    require(length > 0);
    return std::string(std::exchange(rest_, rest_.substr(length)).substr(0, length));
  }

  std::string key() {
    if (!take("'")) return word();
    const size_t length = rest_.find('\'');
    require(length != std::string_view::npos);
    return std::string(std::exchange(rest_, rest_.substr(length + 1)).substr(0, length));
  }

  Expression conditional() {
    Expression value = binary(0);
    if (!take("if")) return value;
    Expression condition = binary(0);
    require(take("else"));
    return {"if", {condition, value, conditional()}};
  }

  Expression binary(size_t level) {
    if (level == binary_operators().size()) return unary();
    if (level == level_of_not && take("not")) {
      require(++operations_ < most_operations);
      return {"not", {binary(level)}};
    }
    Expression left = binary(level + 1);
    for (bool goes_on = true; goes_on;) {
      const std::vector<std::string>& choices = binary_operators()[level];
      const auto found = std::ranges::find_if(choices, [&](const std::string& choice) { return take(choice); });
      goes_on = found != choices.end();
      if (goes_on) left = {*found, {std::move(left), binary(level + 1)}};
      // Python reads a < b < c as two comparisons, which is not what this loop makes of it.
      if (level == level_of("==")) break;
    }
    return left;
  }

  Expression unary() {
    require(++operations_ < most_operations);
    if (take("-")) return {"*", {{.number = -1}, unary()}};
    Expression base = atom();
    return take("**") ? Expression{"pow", {base, unary()}} : base;
  }

  Expression atom() {
    if (take("(")) {
      Expression inner = conditional();
      require(take(")"));
      return inner;
    }
    if (take("L[")) return input();
    if (take("True")) return {.number = 1};
    if (take("False")) return {.number = 0};
    std::string name = word();
    while (take(".")) name += '.' + word();
    if (const auto number = parse_decimal(name)) return {.number = *number};
    require(take("("));
    if (name == "Symbol") return symbol();
    Expression call{python_name(name), {conditional()}};
    while (take(",")) call.operands.push_back(conditional());
    require(take(")"));
    return name == "Integer" ? call.operands.front() : call;
  }

  Expression symbol() {
    Expression found{.variable = key()};
    while (take(",")) require(!word().empty() && take("=") && !word().empty());
    require(take(")"));
    return found;
  }

  // L['batch']['ids'].size()[0] is batch.ids.shape[0].
  Expression input() {
    std::string name = key();
    require(take("]"));
    for (;;) {
      const bool is_size = take(".size()[");
      if (is_size || take(".stride()[")) {
        name += concat(is_size ? ".shape[" : ".stride[", word(), ']');
        require(take("]"));
      } else if (take(".storage_offset()")) {
        name += ".storage_offset";
      } else if (take("[")) {
        name += '.' + key();
        require(take("]"));
      } else if (take(".")) {
        name += '.' + word();
      } else {
        return {.variable = name};
      }
    }
  }

  std::string_view rest_;
  size_t operations_ = 0;
};

double truth(bool holds) { return holds ? 1 : 0; }

std::optional<double> applied(const std::string& operation, const std::vector<double>& values) {
  static const std::map<std::string, double (*)(double)> unary{
      {"not", [](double a) { return truth(a == 0); }},   {"float", [](double a) { return a; }},
      {"trunc", [](double a) { return std::trunc(a); }}, {"floor", [](double a) { return std::floor(a); }},
      {"ceil", [](double a) { return std::ceil(a); }},   {"round", [](double a) { return std::nearbyint(a); }},
      {"sqrt", [](double a) { return std::sqrt(a); }},   {"abs", [](double a) { return std::abs(a); }}};
  static const std::map<std::string, double (*)(double, double)> binary{
      {"+", [](double a, double b) { return a + b; }},
      {"-", [](double a, double b) { return a - b; }},
      {"*", [](double a, double b) { return a * b; }},
      {"/", [](double a, double b) { return a / b; }},
      {"//", [](double a, double b) { return std::floor(a / b); }},
      {"%", [](double a, double b) { return a - b * std::floor(a / b); }},
      {"pow", [](double a, double b) { return std::pow(a, b); }},
      {"max", [](double a, double b) { return std::max(a, b); }},
      {"min", [](double a, double b) { return std::min(a, b); }},
      {"==", [](double a, double b) { return truth(a == b); }},
      {"!=", [](double a, double b) { return truth(a != b); }},
      {"<", [](double a, double b) { return truth(a < b); }},
      {"<=", [](double a, double b) { return truth(a <= b); }},
      {">", [](double a, double b) { return truth(a > b); }},
      {">=", [](double a, double b) { return truth(a >= b); }},
      {"and", [](double a, double b) { return truth(a != 0 && b != 0); }},
      {"or", [](double a, double b) { return truth(a != 0 || b != 0); }}};
  if (operation == "if" && values.size() == 3) return values[0] != 0 ? values[1] : values[2];
  if (unary.contains(operation) && values.size() == 1) return unary.at(operation)(values[0]);
  if (!binary.contains(operation) || values.size() < 2) return std::nullopt;
  // Beyond this, a double has lost an integer's last digits.
  const auto rounded = std::ranges::count_if(values, [](double value) { return std::abs(value) >= 0x1p53; });
  if ((operation == "%" && rounded > 0) || ((operation == "==" || operation == "!=") && rounded > 1))
    return std::nullopt;
  double result = values[0];
  for (size_t i = 1; i < values.size(); ++i) result = binary.at(operation)(result, values[i]);
  return result;
}

}  // namespace

std::optional<Expression> parse_expression(std::string_view text) {
  try {
    return Parser(text).whole();
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

std::optional<double> evaluate(const Expression& expression, const Variables& variables) {
  if (!expression.variable.empty()) {
    const auto found = variables.find(expression.variable);
    return found == variables.end() ? std::nullopt : std::optional(found->second);
  }
  if (expression.operation.empty()) return expression.number;
  std::vector<double> values;
  for (const Expression& operand : expression.operands) {
    const std::optional<double> value = evaluate(operand, variables);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return applied(expression.operation, values);
}

std::vector<std::string> variables_of(const Expression& expression) {
  std::set<std::string> names;
  if (!expression.variable.empty()) names.insert(expression.variable);
  for (const Expression& operand : expression.operands) {
    for (const std::string& name : variables_of(operand)) names.insert(name);
  }
  return {names.begin(), names.end()};
}

Expression renamed(Expression expression, const std::map<std::string, std::string>& new_names) {
  if (new_names.contains(expression.variable)) expression.variable = new_names.at(expression.variable);
  for (Expression& operand : expression.operands) operand = renamed(std::move(operand), new_names);
  return expression;
}

std::string to_text(const Expression& expression) {
  if (!expression.variable.empty()) return expression.variable;
  if (expression.operation.empty()) return format_number(expression.number, 17);
  const size_t level = level_of(expression.operation);
  if (level == binary_operators().size())
    return concat(expression.operation, '(', join(texts_of(expression.operands, to_text)), ')');
  const auto operand_text = [&](const Expression& operand) {
    return level_of(operand.operation) > level ? to_text(operand) : concat('(', to_text(operand), ')');
  };
  return join(texts_of(expression.operands, operand_text), concat(' ', expression.operation, ' '));
}

}  // namespace mpsrun::pt2
