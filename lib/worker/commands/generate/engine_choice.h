// Under --optimize tune, a few tokens on each engine choose the one that generates.
#pragma once

#include "commands/generate/setup.h"

namespace mpsrun {

// MLX keeps its place unless libtorch is faster. Never fails.
bool is_libtorch_faster(GenerationSetup& setup, const SharedDevice& device, const Prompt& prompt, Context& context);

}  // namespace mpsrun
