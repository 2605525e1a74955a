// Finds the operators whose results on the device differ from the CPU's for the same inputs.
#pragma once

#include "device/device.h"
#include "ir/program.h"

namespace mpsrun {

struct WrongOperator {
  const Node* node = nullptr;
  Divergence divergence;
};

// One call of an operator, on the CPU, with the strides that the device had.
struct OperatorCall {
  Stack arguments;
  Stack expected;
};

struct Divergences {
  int64_t checked = 0;
  std::vector<WrongOperator> wrong;  // Each node once, in the order in which they ran.
  OperatorCall first_wrong_call;

  // The first that made infinity or NaN in half, out of inputs that had none. The CPU's kernel would have too, and
  // a mask's -inf does no harm, so these matter only if the model's outputs are wrong.
  std::optional<WrongOperator> overflow;
  OperatorCall overflow_call;
};

// Runs the placed program once, and replays each operator on the CPU, in float32 where the device is in half.
// A wrong result is corrected before the run goes on. Nothing is kept of an operator that agrees.
Divergences find_divergences(const Program& placed, const Device& device, const Stack& inputs, uint64_t seed);

}  // namespace mpsrun
