// A view moves no element, but MLX takes a quarter as long for one as it takes to start a kernel.
#pragma once

#include "engine/mlx/module/primitives.h"

namespace mpsrun::lowering {

// In the graph of these results, each chain of reshapes, transposes and slices becomes as few views as it can.
void shorten_view_chains(const Arrays& results);

}  // namespace mpsrun::lowering
