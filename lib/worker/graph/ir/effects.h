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

}  // namespace mpsrun
