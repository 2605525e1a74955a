// The text of an answer as its tokens come, up to a text that stops it.
#pragma once

#include "data/text/detokenizer.h"

namespace mpsrun {

struct StopText {
  std::string text;
  bool is_kept = false;  // transformers keeps a model's own, with the rest of its last token.
};

class AnswerStream {
 public:
  AnswerStream(const Detokenizer& detokenizer, std::vector<StopText> stops)
      : stream_(detokenizer), stops_(std::move(stops)) {}

  // Both give the text that is now certain to be part of the answer.
  std::string take(int64_t id);
  std::string finish();

  bool has_met_stop() const { return has_met_stop_; }

 private:
  std::string add(const std::string& part);
  size_t bytes_that_may_start_a_stop() const;

  TextStream stream_;
  std::vector<StopText> stops_;
  std::string held_;
  bool has_met_stop_ = false;
};

}  // namespace mpsrun
