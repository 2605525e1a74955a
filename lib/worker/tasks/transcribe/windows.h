// A long recording through a CTC model. Windows overlap, and of each only the frames away from its cuts count: as in
// transformers' pipeline, all but a sixth at either end.
#pragma once

#include "data/inputs/prepared.h"
#include "tasks/transcribe/transcript.h"

namespace mpsrun {

struct WindowedCall {
  LongRecording recording;
  at::Tensor first_input;
  Leaves first_outputs;
  std::function<Leaves(const at::Tensor& samples)> call;  // For each further window.
  bool keeps_scores = false;
  std::function<void(const AnswerPiece&)> take_piece{};
};

struct WindowedAnswer {
  TaskAnswer answer;
  Leaves outputs;  // The scores of all frames. Unless they were to be kept, only their shape is true.
};

// Throws BadInput, or what `call` throws.
WindowedAnswer transcribe_in_windows(const WindowedCall& windows, const std::vector<std::string>& tokens,
                                     const ModelTask& task);

}  // namespace mpsrun
