// A text that takes several calls: one for each of its windows, or for each zero-shot class.
#pragma once

#include "data/inputs/bind.h"
#include "data/text/text_windows.h"

namespace mpsrun {

struct TextCall {
  Given inputs;
  int64_t length = 0;       // In tokens, with any padding.
  int64_t first_token = 0;  // After padding on the left.
};

struct TextCalls {
  std::vector<TextCall> all;
  std::optional<TextWindows> windows{};

  // The parameters that no text fills keep the first call's values.
  std::vector<c10::IValue> arguments_of(size_t index, std::vector<c10::IValue> first) const;

  // The outputs of all calls as one's: windows follow each other along the tokens, and classes are rows. Throws
  // BadInput.
  Leaves joined(const std::vector<Leaves>& outputs) const;

  // Makes the calls after the first, and joins all outputs.
  Leaves run_rest(const std::vector<c10::IValue>& first, const Leaves& first_outputs,
                  const std::function<Leaves(const std::vector<c10::IValue>&)>& call) const;

  int64_t total_length() const;
};

}  // namespace mpsrun
