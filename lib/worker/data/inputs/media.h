// An image or a recording as the tensor that a model takes.
#pragma once

#include "data/formats/audio.h"
#include "data/inputs/prepared.h"
#include "data/inputs/tensor_hint.h"
#include "protocol/finding.h"
#include "protocol/preprocessing.h"

namespace mpsrun {

struct PreparedMedia {
  at::Tensor tensor;
  std::string steps;              // What was done, for the report.
  bool assumed_imagenet = false;  // Neither a flag nor the model's file asked for its normalisation.
  std::optional<int64_t> sample_rate{};
  std::optional<Photo> photo{};
  std::optional<LongRecording> long_recording{};
  Findings findings{};
};

// `alone` is false for an item of a list, which gets no batch dimension unless the model was traced with one.
// Both throw BadInput.
PreparedMedia prepare_image(const at::Tensor& pixels, ImageOptions options, const TensorHint& hint, bool alone);
PreparedMedia prepare_audio(const Descriptor& file, const AudioOptions& options, const TensorHint& hint);

// Of --mean or --std, or `usual` without the flag. Throws BadInput.
double for_channel(const std::vector<double>& values, int64_t channel, int64_t channels, double usual);

// What prepare_audio gave, at another rate.
at::Tensor resampled_input(const at::Tensor& samples, int64_t from, int64_t to);

}  // namespace mpsrun
