// A segmenter's outputs as a class for each pixel of a photo.
#pragma once

#include "data/inputs/prepared.h"
#include "tasks/labels.h"

namespace mpsrun {

// For a pixel that a crop kept from the model.
inline constexpr int64_t unseen_class = -1;

// From the first output of 1 x classes x height x width, scaled to the photo as Hugging Face's processors do. With one
// class, 1 stands where its logit is positive. Nothing if there is no such output. Throws BadInput if the labels do not
// fit.
std::optional<at::Tensor> classes_of_pixels(const Leaves& outputs, const Photo& photo, size_t label_count);

// The largest first.
std::vector<Segment> segments_in(const at::Tensor& classes, const std::vector<std::string>& labels);

}  // namespace mpsrun
