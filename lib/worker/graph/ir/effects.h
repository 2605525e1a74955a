// What a call does beside returning its result.
#pragma once

#include "graph/ir/program.h"

namespace mpsrun {

struct Effects {
  bool keeps_state = false;
  bool changes_inputs = false;
  bool calls_autograd = false;
};

Effects effects_of(const Program& program);

// Whether it writes by index into a tensor, as a model with a key-value cache does.
bool writes_by_index(const Program& program);

}  // namespace mpsrun
