// Checks a call against the guards of its plan.
#pragma once

#include <stdexcept>

#include "data/tensor/nested.h"

namespace mpsrun {

// The limits within which a plan is exact. A value must be finite, and at most that large in magnitude.
struct Guards {
  std::vector<std::pair<size_t, double>> inputs{};  // By the index of the argument.
  std::vector<double> measurements{};               // For the numbers in the graph's first output.
};

// A call is outside a plan's guards. The general graph can answer it.
class OutsideGuards : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  OutsideGuards()
      : std::runtime_error("a fused kernel would meet NaN, infinity, a huge value or a wholly masked row") {}
};

// Both throw OutsideGuards. An input that is on a device is read back.
void check_inputs(const Stack& inputs, const Guards& guards);
void check_measurements(const c10::IValue& measurements, const Guards& guards);

}  // namespace mpsrun
