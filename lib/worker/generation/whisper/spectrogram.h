// A recording as Whisper hears it: a log-mel spectrogram, of which the file's own program computes one window at a
// time.
#pragma once

#include "data/formats/recording.h"
#include "generation/language_model.h"

namespace mpsrun {

// It computes on the CPU, in float32, which takes a few milliseconds a window. Its members throw FailsOnCpu.
class Spectrogram {
 public:
  struct Window {
    at::Tensor features;
    std::optional<int64_t> first_syllable;  // The frame at which its level first rises as that of speech does.
  };

  Spectrogram(const LanguageModel& model, Recording recording);

  const Recording& recording() const { return recording_; }
  int64_t frames() const { return frames_; }

  Window window_at(int64_t first_frame) const;

 private:
  // The features and the levels.
  std::pair<at::Tensor, at::Tensor> compute(int64_t first_frame) const;

  LoadedModel& program_;
  const SpeechSettings& settings_;
  Recording recording_;
  int64_t samples_;  // A recording that is shorter than a window counts with silence after it.
  int64_t frames_;
  float loudest_ = 0;
};

}  // namespace mpsrun
