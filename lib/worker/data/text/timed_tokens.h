// What Whisper has written for one window, as in "<0.00> One. <1.20><1.20> Two. <2.50>".
#pragma once

#include <span>

#include "data/text/components.h"

namespace mpsrun {

// Times are counted in time stamps, from the window's start.
struct TimedSegment {
  int64_t start = 0;
  int64_t end = 0;
  TokenIds tokens;  // With its time stamps.
};

struct WindowSegments {
  std::vector<TimedSegment> segments;
  std::optional<int64_t> resumes_at;  // Where the window has ended inside a segment, which is left out.
};

// As transformers' long-form decoding cuts them. `window_end` ends a text that has no time stamp of its own for that.
WindowSegments segments_of(const TokenIds& tokens, int64_t first_timestamp, int64_t window_end);

// The tokens at the end that only repeat what is before them, if they are too many for speech. Otherwise 0.
size_t looping_tail(std::span<const int64_t> tokens);

// Without that tail. Time stamps are not compared.
TokenIds without_repeated_text(const TokenIds& tokens, int64_t first_timestamp);

}  // namespace mpsrun
