// Runs a call on the CPU with noise in each operator's operands, as rounding adds it.
#pragma once

#include "measure/compare/precision.h"
#include "measure/compare/rerun.h"

namespace mpsrun {

struct Perturbation {
  uint64_t seed = 0;
  double gain = 1;  // Times the precision's own noise. A negative gain mirrors a seed's noise.
};

// Indices, selections and plain numbers stay as they are without noise. So every run takes the same branches, and its
// outputs have the same shapes and order.
class PerturbedCall {
 public:
  // Makes the run without noise. Both this and `run` throw what the model throws.
  PerturbedCall(Rerun on_cpu, Precision precision);

  const Leaves& clean_outputs() const { return clean_outputs_; }
  Leaves run(const Perturbation& perturbation) const;

 private:
  // What one call of an operator took and gave that noise must not change. All else is None.
  struct Decisions {
    const Node* node = nullptr;
    Stack operands;
    Stack results;
  };

  Rerun on_cpu_;
  Precision precision_;
  std::vector<Decisions> decisions_;
  Leaves clean_outputs_;
};

}  // namespace mpsrun
