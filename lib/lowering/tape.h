// The steps of a compiled function that each call needs.
#pragma once

#include "lowering/steps.h"

namespace mpsrun::lowering {

// In each call, MLX's compiled function would look every weight up, and make its views again. For a small model, that
// is a large part of the time. Here, whatever does not depend on an input is evaluated once.
class Tape {
 public:
  // `results` are computed from `inputs`, which are placeholders.
  Tape(const Arrays& inputs, const Arrays& results);

  // The results for these inputs, not yet evaluated.
  Arrays replay(const Arrays& inputs) const;

  // The steps that are no views.
  int64_t primitives() const { return primitives_; }

 private:
  // A call numbers its arrays: the inputs, the constants, and then the results of each step.
  using Slots = std::vector<size_t>;

  struct Step {
    std::shared_ptr<mx::Primitive> primitive;
    Slots operands;
    std::vector<mx::Shape> shapes{};
    std::vector<mx::Dtype> dtypes{};
  };

  Arrays constants_;
  std::vector<Step> steps_;
  Slots results_;
  size_t slots_ = 0;
  int64_t primitives_ = 0;
};

}  // namespace mpsrun::lowering
