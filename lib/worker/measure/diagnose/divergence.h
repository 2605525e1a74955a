// Finds the operators whose results on the device differ from the CPU's for the same inputs.
#pragma once

#include "measure/compare/rerun.h"

namespace mpsrun {

struct WrongOperator {
  const Node* node = nullptr;
  Divergence divergence;
  bool is_random = false;  // What is wrong is the distribution that it draws from.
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
  Leaves corrected_outputs;  // What the device gives with the CPU's results in place of the wrong ones.

  // The first that made infinity or NaN in half, out of inputs that had none. The CPU's kernel would have too, and
  // a mask's -inf does no harm, so these matter only if the model's outputs are wrong.
  std::optional<WrongOperator> overflow;
  OperatorCall overflow_call;
};

// Runs the placed program once, and replays each operator on the CPU, in float32 where the device is in half.
// A wrong result is corrected before the run goes on. Nothing is kept of an operator that agrees.
// One that has agreed in `most_calls` calls with the same shapes is trusted for those.
Divergences find_divergences(const Rerun& on_device, std::optional<int64_t> most_calls = std::nullopt);

}  // namespace mpsrun
