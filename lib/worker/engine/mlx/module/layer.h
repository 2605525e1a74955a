// A linear layer or a pointwise convolution, in the form that suits what reads it.
#pragma once

#include "engine/mlx/module/call.h"

namespace mpsrun::lowering {

// x @ weight.T, and the call's bias.
Array layer(Call& call, const Array& x, const Array& weight);

}  // namespace mpsrun::lowering
