// Pads a photo to a size that a model from picture to picture takes.
#pragma once

#include <ATen/core/Tensor.h>

#include "data/inputs/tensor_hint.h"
#include "protocol/preprocessing.h"

namespace mpsrun {

// Mirrors height x width x channels at its lower and right edges, to the least size that the options and the hint
// allow. If the model takes none, the options alone decide, and the call is refused later. Throws BadInput.
at::Tensor padded_image(const at::Tensor& pixels, const ImageOptions& options, const TensorHint& hint);

}  // namespace mpsrun
