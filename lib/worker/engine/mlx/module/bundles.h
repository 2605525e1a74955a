// For each primitive of each call, MLX would sort, count and track its arrays. For a small model, that is a sixth of
// the time. Here, consecutive primitives become one primitive of MLX's, which evaluates them in a fixed order.
#pragma once

#include "engine/mlx/module/library.h"
#include "engine/mlx/module/tape.h"

namespace mpsrun::lowering {

// The primitives come after those that they read, and their constants are evaluated. An update stays outside
// the bundles, since a bundle holds its inputs, and MLX would then copy them.
Tape tape_of_bundles(const Arrays& inputs, const Arrays& primitives, const Arrays& results, Target target,
                     size_t most_bytes);

// The memory that a primitive or a bundle takes for its results.
size_t bytes_made_by(const Array& primitive);

}  // namespace mpsrun::lowering
