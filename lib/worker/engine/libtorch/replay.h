// Records the kernels of one call, and queues them again as a whole.
#pragma once

#include "graph/runtime/interpreter.h"

namespace mpsrun {

// The result takes only inputs with this signature, and returns the same tensors from every call. Null if the device
// cannot record.
std::shared_ptr<Executable> record_replay(const std::shared_ptr<Interpreter>& interpreter, const Stack& inputs);

}  // namespace mpsrun
