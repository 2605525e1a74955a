// In a fused kernel, Metal takes its fast pow, fmod and log, which lose digits and may lose a negative base.
#pragma once

#include "engine/mlx/module/primitives.h"

namespace mpsrun::lowering {

// Each of these is a kernel of its own.
Array precise_power(const Array& base, const Array& exponent);
Array precise_remainder(const Array& a, const Array& b);
Array precise_logaddexp(const Array& a, const Array& b);
Array precise_erfinv(const Array& x);

// From MLX's log, which is precise in any kernel.
Array precise_log1p(const Array& x);

}  // namespace mpsrun::lowering
