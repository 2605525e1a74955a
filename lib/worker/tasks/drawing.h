// Answers drawn over their photo. Pixels are uint8, height x width x RGB.
#pragma once

#include <ATen/core/Tensor.h>

#include "protocol/answer.h"

namespace mpsrun {

at::Tensor in_rgb(const at::Tensor& decoded);

void draw_detections(const at::Tensor& pixels, const std::vector<Detection>& detections);

// Tints each pixel with its class's colour, and lists the classes in a corner.
void draw_segments(const at::Tensor& pixels, const at::Tensor& classes, const std::vector<Segment>& segments);

}  // namespace mpsrun
