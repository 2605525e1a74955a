// MLX adds floats one after another, on a GPU in each thread, so a long sum stops growing. ATen adds them in a tree.
#pragma once

#include "engine/mlx/module/call.h"

namespace mpsrun::lowering {

// Whether MLX's own sum of this many terms may be off by more than float32's tolerance.
bool is_long_sum(const Call& call, size_t terms);

// It keeps the axes. A long one is a sum of shorter sums.
Array sum_over(Call& call, const Array& x, Ints axes);

// The same for cumsum.
Array running_sum(Call& call, const Array& x, int axis);

}  // namespace mpsrun::lowering
