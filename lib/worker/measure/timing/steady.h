// A model's call, as it is timed.
#pragma once

#include "graph/runtime/executable.h"
#include "measure/timing/timing.h"

namespace mpsrun {

// With the inputs on the device. Every call starts from the same state and inputs, so that neither grows nor overflows.
TimedCall steady_call(Executable& executable, const Stack& inputs);

// The median time of the inputs up and the outputs down.
double time_transfers(Executable& executable, const Stack& inputs);

}  // namespace mpsrun
