// MLX allocates each result as it queues the work, and frees none before a whole command buffer has finished. A prompt
// would then hold the temporaries of all layers at once. So a large call is queued a stretch at a time.
#pragma once

#include "engine/mlx/module/library.h"
#include "engine/mlx/module/tape.h"

namespace mpsrun::lowering {

// A share of what the weights and the caches take.
size_t bytes_of_stretch();

// The tape's results, which the device may still be computing. It has work all the while.
Arrays start_paced(const Tape& tape, Arrays inputs, Target target);

}  // namespace mpsrun::lowering
