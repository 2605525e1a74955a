// A recording of any length, as one channel at one rate. It is decoded into a temporary file, so it takes no memory,
// and damage at its end shows before any work.
#pragma once

#include "data/formats/audio.h"

namespace mpsrun {

class Recording {
 public:
  // Without a rate, it keeps its own. Throws BadInput, also if it is empty.
  Recording(const Descriptor& file, std::optional<int64_t> rate);

  int64_t rate() const { return rate_; }
  int64_t length() const { return length_; }
  double seconds() const { return static_cast<double>(length_) / static_cast<double>(rate_); }

  // What it was, and what was done to it.
  const std::string& steps() const { return steps_; }

  // With zeros beyond its end. For any thread.
  at::Tensor read(int64_t start, int64_t count) const;

 private:
  void append(const at::Tensor& samples);
  void append_resampled(SoundStream& stream);

  Descriptor samples_;
  int64_t rate_ = 0;
  int64_t length_ = 0;
  std::string steps_;
};

}  // namespace mpsrun
