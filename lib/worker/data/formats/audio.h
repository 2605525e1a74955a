// Recordings, through libsndfile.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace mpsrun {

struct Audio {
  at::Tensor samples;  // float32, channels x frames, with full scale at 1.
  int64_t rate = 0;
};

inline constexpr const char* convert_audio_hint =
    "Convert it to WAV or FLAC. On a Mac: afconvert -f WAVE -d LEI16 IN OUT.wav";

bool starts_like_audio(std::string_view bytes);

// Throws BadInput.
Audio decode_audio(std::string_view bytes);

Audio resampled(const Audio& audio, int64_t rate);

// With float samples, so that nothing is rounded or clipped.
std::string encode_wav(const Audio& audio);

}  // namespace mpsrun
