// The text of an answer as its tokens come, up to a text that stops it.
#pragma once

#include "data/text/detokenizer.h"

namespace mpsrun {

struct StopText {
  std::string text;
  bool is_models_own = false;  // As in transformers, it may start in the prompt, and the answer keeps it.
};

class AnswerStream {
 public:
  AnswerStream(const Detokenizer& detokenizer, std::vector<StopText> stops, TokenIds prompt);

  // Both give the text that is now certain to be part of the answer.
  std::string take(int64_t id);
  std::string finish();

  bool has_met_stop() const { return has_met_stop_; }

 private:
  bool is_completed_by_last_token(const StopText& stop) const;
  size_t bytes_that_may_start(const StopText& stop) const;

  const Detokenizer& detokenizer_;
  TextStream stream_;
  std::vector<StopText> stops_;
  TokenIds ids_;  // With the prompt.
  size_t prompt_length_;
  std::string held_;
  bool has_met_stop_ = false;
};

}  // namespace mpsrun
