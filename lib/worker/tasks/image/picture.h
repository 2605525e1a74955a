// The output of a model from picture to picture, with the steps of its input undone.
#pragma once

#include "data/inputs/prepared.h"
#include "data/tensor/nested.h"

namespace mpsrun {

// The only output that is one image in the photo's layout, as uint8 of height x width x channels: without its padding
// and its normalisation. Nothing if there is none. Throws BadInput if there are several, or those steps cannot be
// undone.
std::optional<at::Tensor> picture_in(const Leaves& outputs, const Photo& photo);

}  // namespace mpsrun
