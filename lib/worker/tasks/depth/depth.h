// A depth map as a picture of its photo's size.
#pragma once

#include "data/inputs/prepared.h"
#include "data/tensor/nested.h"
#include "protocol/answer.h"

namespace mpsrun {

// The output of one height x width, scaled to the part of the photo that the model saw. Nothing if there is none.
// Throws BadInput if no name tells which of several it is.
std::optional<at::Tensor> depths_in(const Leaves& outputs, const Photo& photo);

DepthRange range_of_depths(const at::Tensor& depths);

// Grey, as transformers' pipeline draws it: the least value is black, and so is what a crop has hidden.
at::Tensor picture_of_depths(const at::Tensor& depths, const Photo& photo);

}  // namespace mpsrun
