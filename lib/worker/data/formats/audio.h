// Recordings, through libsndfile and ffmpeg.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

#include "base/descriptor.h"
#include "base/error.h"

namespace mpsrun {

class Ffmpeg;

struct Audio {
  at::Tensor samples;  // float32, channels x frames, with full scale at 1.
  int64_t rate = 0;
};

// A video counts too.
bool starts_like_audio(std::string_view bytes);

Error unreadable_audio(const std::string& cause);

// The sound of a regular file, block by block. Its members throw BadInput.
class SoundStream {
 public:
  // ffmpeg resamples to the `wanted_rate` by itself, as it does for Whisper's own tool and for transformers.
  SoundStream(const Descriptor& file, std::optional<int64_t> wanted_rate);
  SoundStream(const SoundStream&) = delete;
  SoundStream& operator=(const SoundStream&) = delete;
  ~SoundStream();

  int64_t rate() const { return rate_; }
  int64_t channels() const { return channels_; }
  bool is_from_ffmpeg() const { return ffmpeg_ != nullptr; }

  // Frames x channels. It has no frames at the end.
  at::Tensor next();

 private:
  std::unique_ptr<Ffmpeg> ffmpeg_;
  std::shared_ptr<void> sound_;  // libsndfile's.
  int64_t rate_ = 0;
  int64_t channels_ = 0;
  int64_t frames_owed_ = 0;  // Where the header is sure of them.
};

// All of it. Throws BadInput.
Audio decode_audio(const Descriptor& file, std::optional<int64_t> wanted_rate = std::nullopt);

Audio resampled(const Audio& audio, int64_t rate);

// With float samples, so that nothing is rounded or clipped.
std::string encode_wav(const Audio& audio);

}  // namespace mpsrun
