// What became of a photo, a recording or a text on its way to the model. Answers and padding need to know.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "protocol/preprocessing.h"

namespace mpsrun {

class Recording;
struct TextCalls;

// In pixels of the upright photo.
struct Region {
  double left = 0;
  double top = 0;
  double width = 0;
  double height = 0;

  // Top, bottom, left and right, in whole pixels.
  std::array<int64_t, 4> edges() const {
    return {std::llround(top), std::llround(top + height), std::llround(left), std::llround(left + width)};
  }
};

struct Photo {
  std::shared_ptr<const std::string> file{};  // Its bytes, which are far fewer than its pixels.
  int64_t height = 0;
  int64_t width = 0;
  Region seen{};             // What the model got of it,
  int64_t input_height = 0;  // at this size.
  int64_t input_width = 0;
  int64_t padded_height = 0;  // With what was added below and to the right.
  int64_t padded_width = 0;
  ImageOptions steps{};
  bool is_in_bytes = false;
};

// The parameters that a text fills.
struct TextSlots {
  size_t ids = 0;
  std::optional<size_t> mask{};  // The first, of any sense.
  std::optional<size_t> type_ids{};
  std::vector<size_t> all{};  // These, and any further masks, lengths and positions.
  bool pads_left = false;
};

// A recording of which the arguments hold only the first window.
struct LongRecording {
  std::shared_ptr<const Recording> sound;
  int64_t window = 0;  // In samples.
  bool is_window_fixed = false;
};

struct Prepared {
  std::optional<Photo> photo{};  // The first.
  std::optional<TextSlots> text{};
  bool is_pair = false;
  std::shared_ptr<const TextCalls> calls{};  // Of a text in windows, or with classes. The arguments are the first's.
  bool has_recording = false;
  int64_t recording_rows = 1;  // Its channels, where they may pass for the items of a batch.
  int64_t sample_rate = 0;
  double recording_seconds = 0;  // Of what the arguments hold.
  std::optional<LongRecording> long_recording{};
  bool is_example = false;  // All of the call is the one that the file carries.

  bool depends_on_model() const { return photo || text || has_recording; }
};

}  // namespace mpsrun
