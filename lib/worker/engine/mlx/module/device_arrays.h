// MLX's arrays as the worker holds them, and their way from and to the host.
#pragma once

#include "engine/mlx/module/library.h"
#include "engine/mlx/module/primitives.h"

namespace mpsrun::lowering {

ArrayHandle handle_of(Array array, Target target);
const Array& array_behind(const ArrayHandle& handle);

Array uploaded(const void* elements, const Tensor& tensor, Target target);

void wait_for(const Arrays& results, Target target);

}  // namespace mpsrun::lowering
