// Arithmetic multiplied out into a sum of products, so that two spellings of it can be compared.
#pragma once

#include <map>
#include <string>

namespace mpsrun {

class Formula {
 public:
  static Formula number(double value);
  static Formula variable(const std::string& name);

  Formula operator+(const Formula& other) const;
  Formula operator*(const Formula& other) const;
  Formula operator+(double value) const { return *this + number(value); }
  Formula operator*(double value) const { return *this * number(value); }
  Formula power(double exponent) const;

  // A function of which nothing is known but its name.
  Formula apply(const std::string& function) const;

  // To 7 digits. A formula that cancels, as x - x and x / x do, is like no other: floats do not cancel so.
  bool is_like(const Formula& other) const;

 private:
  using Product = std::map<std::string, double>;  // Each factor's exponent.

  void add_term(const Product& product, double coefficient);
  Formula as_factor(const std::string& name, double exponent) const;
  std::string text() const;

  std::map<Product, double> terms_;
  bool is_comparable_ = true;
};

}  // namespace mpsrun
