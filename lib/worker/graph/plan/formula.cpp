#include "graph/plan/formula.h"

#include <cmath>
#include <iomanip>

#include "base/text.h"

namespace mpsrun {
namespace {

// No operator's formula has more, and multiplying out grows fast.
constexpr size_t most_terms = 12;
constexpr double largest_expanded_power = 3;

}  // namespace

Formula Formula::number(double value) {
  Formula formula;
  formula.add_term({}, value);
  return formula;
}

Formula Formula::variable(const std::string& name) { return Formula().as_factor(name, 1); }

void Formula::add_term(const Product& product, double coefficient) {
  double& sum = terms_[product];
  is_comparable_ =
      is_comparable_ && sum * coefficient >= 0 && std::isfinite(coefficient) && terms_.size() <= most_terms;
  sum += coefficient;
}

Formula Formula::operator+(const Formula& other) const {
  Formula sum = *this;
  sum.is_comparable_ = is_comparable_ && other.is_comparable_;
  for (const auto& [product, coefficient] : other.terms_) sum.add_term(product, coefficient);
  return sum;
}

Formula Formula::operator*(const Formula& other) const {
  Formula result;
  result.is_comparable_ = is_comparable_ && other.is_comparable_;
  if (!result.is_comparable_) return result;
  for (const auto& [left, left_coefficient] : terms_) {
    for (const auto& [right, right_coefficient] : other.terms_) {
      Product product = left;
      for (const auto& [factor, exponent] : right) {
        result.is_comparable_ = result.is_comparable_ && product[factor] * exponent >= 0;
        product[factor] += exponent;
      }
      result.add_term(product, left_coefficient * right_coefficient);
    }
  }
  return result;
}

Formula Formula::power(double exponent) const {
  const bool is_whole = exponent == std::round(exponent);
  if (is_whole && exponent >= 1 && exponent <= largest_expanded_power)
    return exponent == 1 ? *this : *this * power(exponent - 1);
  if (exponent != -1 || terms_.size() != 1) return as_factor(concat('(', text(), ')'), exponent);
  Product inverse = terms_.begin()->first;
  for (auto& factor : inverse) factor.second = -factor.second;
  Formula result;
  result.is_comparable_ = is_comparable_;
  result.add_term(inverse, 1 / terms_.begin()->second);
  return result;
}

Formula Formula::apply(const std::string& function) const { return as_factor(concat(function, '(', text(), ')'), 1); }

Formula Formula::as_factor(const std::string& name, double exponent) const {
  Formula factor;
  factor.is_comparable_ = is_comparable_;
  factor.add_term({{name, exponent}}, 1);
  return factor;
}

std::string Formula::text() const {
  std::ostringstream out;
  out << std::setprecision(7);
  for (const auto& [product, coefficient] : terms_) {
    out << '+' << coefficient;
    for (const auto& [factor, exponent] : product) out << '*' << factor << '^' << exponent;
  }
  return out.str();
}

bool Formula::is_like(const Formula& other) const {
  return is_comparable_ && other.is_comparable_ && text() == other.text();
}

}  // namespace mpsrun
