// MLX's device for a target.
#pragma once

#include <mlx/backend/metal/metal.h>
#include <mlx/device.h>

#include "engine/mlx/module/library.h"
#include "engine/mlx/module/primitives.h"

namespace mpsrun::lowering {

// From now on, new arrays are computed there.
inline void use(Target target) { mx::set_default_device(target.is_gpu ? mx::Device::gpu : mx::Device::cpu); }

inline bool is_cuda(Target target) { return target.is_gpu && !mx::metal::is_available(); }

}  // namespace mpsrun::lowering
