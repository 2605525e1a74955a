// What an answer is written from.
#pragma once

#include "data/text/components.h"
#include "graph/ir/program.h"
#include "protocol/finding.h"

namespace mpsrun {

class Spectrogram;

// A text, a photo or a window of a recording, for a model with an encoder.
struct Source {
  Stack inputs;    // The encoder's, on the CPU.
  TokenIds ids{};  // Of a text, without padding.
};

struct Prompt {
  TokenIds tokens{};  // With which the decoder starts.
  std::shared_ptr<const Source> source{};
  std::shared_ptr<const Spectrogram> recording{};  // Of which the source is the first window.
  Findings findings{};

  // The ids of the user's text.
  const TokenIds& text_ids() const { return source ? source->ids : tokens; }
};

}  // namespace mpsrun
