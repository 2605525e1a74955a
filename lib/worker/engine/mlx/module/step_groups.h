// For each step of each call, MLX would sort, count and track its arrays. For a small model, that is a sixth of the
// time. Here, consecutive steps become one primitive of MLX's, which evaluates them in a fixed order.
#pragma once

#include "engine/mlx/module/library.h"
#include "engine/mlx/module/tape.h"

namespace mpsrun::lowering {

// The steps come after those that they read, and their constants are evaluated.
Tape tape_of_groups(const Arrays& inputs, const Arrays& steps, const Arrays& results, Target target);

}  // namespace mpsrun::lowering
