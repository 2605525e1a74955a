// A detector's outputs as objects in a photo.
#pragma once

#include "data/inputs/prepared.h"
#include "tasks/labels.h"

namespace mpsrun {

// Reads DETR's form, which is logits and centred boxes from 0 to 1 for each query, and torchvision's, which is corners
// in the input's pixels, labels and scores. The likeliest come first. Nothing if the outputs have neither form.
// Throws BadInput if the labels do not fit.
std::optional<std::vector<Detection>> detections_in(const Leaves& outputs, const Photo& photo,
                                                    const std::vector<std::string>& labels, const ModelTask& task,
                                                    double threshold);

}  // namespace mpsrun
