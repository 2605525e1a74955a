// How a whole trace is lowered, fused and run.
#pragma once

#include "engine/mlx/module/library.h"

namespace mpsrun::lowering {

std::unique_ptr<Function> compile_trace(Trace trace, Target target);

}  // namespace mpsrun::lowering
