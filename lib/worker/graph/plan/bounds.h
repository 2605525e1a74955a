// How large the values of a specialized graph can be.
#pragma once

#include <unordered_map>

#include "graph/plan/rewriting.h"

namespace mpsrun {

// What guards allow where any limit would do. Ordinary values are far below it.
inline constexpr double ordinary_magnitude = 1e10;

// The largest magnitude that counts as safe in this value's dtype. It leaves room for sums and for rounding.
double safe_magnitude(const Value* value);

// A layer's results are at most gain * input + offset in magnitude.
struct Growth {
  double gain = 0;
  double offset = 0;
};
Growth growth_of(const Layer& layer);

// For a fused operator, whose weights may be packed. `residual` is the index of an input that it adds.
void set_growth(Node& fused, const Growth& growth, std::optional<size_t> residual = std::nullopt);

// For a fused operator whose results are averages of this input's values.
void set_averaged_input(Node& fused, size_t input);

// If the `premises` are finite and within their bounds, the value is finite and at most `most` in magnitude.
struct Bound {
  double most = 0;
  std::vector<Value*> premises{};
  bool is_measured = false;  // It does not follow from anything, and holds only if a guard checks it.
};

class Bounds {
 public:
  // Nodes are visited in order.
  void derive(Node& node);

  // A value of which nothing is known counts as measured.
  const Bound& of(Value* value);

  void measure(Value* value, double most) { bounds_[value] = {.most = most, .is_measured = true}; }

 private:
  std::unordered_map<const Value*, Bound> bounds_;
};

}  // namespace mpsrun
