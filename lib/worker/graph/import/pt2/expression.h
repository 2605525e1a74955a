// Arithmetic on the sizes of inputs, as a .pt2 file writes it for derived sizes and for guards.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace mpsrun::pt2 {

// A number, a variable, or an operation on others. Doubles hold every size exactly.
struct Expression {
  std::string operation{};  // As Python spells it: "+", "and", "max".
  std::vector<Expression> operands{};
  std::string variable{};  // "s77", "x.shape[0]", or an integer input such as "options.count".
  double number = 0;
};

using Variables = std::map<std::string, double>;

// Reads "Mul(Integer(2), Symbol('s77'))" and "L['x'].size()[0] % 2 == 0" alike. Nothing if it is neither.
std::optional<Expression> parse_expression(std::string_view text);

// Nothing if it has an unknown variable or operation, or needs more digits than a double has.
std::optional<double> evaluate(const Expression& expression, const Variables& variables);

std::vector<std::string> variables_of(const Expression& expression);

Expression renamed(Expression expression, const std::map<std::string, std::string>& new_names);

// "2 * x.shape[0] + 1"
std::string to_text(const Expression& expression);

}  // namespace mpsrun::pt2
