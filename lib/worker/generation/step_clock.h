// Times the tokens of a generation, without what happens only once or only for a check.
#pragma once

#include <numeric>
#include <utility>

#include "base/clock.h"
#include "protocol/answer.h"

namespace mpsrun {

class StepClock {
 public:
  void leave_out(double ms) { left_out_ms_ += ms; }

  // A first call is compiling, for the most part. The step that it makes is not counted either.
  void note_first_call(double ms) {
    compile_ms_ += ms;
    has_lost_step_ = true;
  }

  void note_token() {
    const double now = now_milliseconds() - left_out_ms_;
    const bool is_first = !first_token_ms_;
    const bool has_lost_step = std::exchange(has_lost_step_, false);
    if (is_first) first_token_ms_ = now - started_ms_;
    if (has_lost_step && !is_first) return;
    if (!is_first) step_ms_.push_back(now - compile_ms_ - last_token_ms_);
    last_token_ms_ = now - compile_ms_;
  }

  const std::vector<double>& step_ms() const { return step_ms_; }

  double working_ms() const { return now_milliseconds() - started_ms_ - left_out_ms_ - compile_ms_; }

  void describe(Generation& about) const {
    about.first_token_ms = first_token_ms_;
    about.compile_ms = compile_ms_;
    const double total_ms = std::accumulate(step_ms_.begin(), step_ms_.end(), 0.0);
    if (total_ms > 0) about.tokens_per_second = 1000 * static_cast<double>(step_ms_.size()) / total_ms;
  }

 private:
  double started_ms_ = now_milliseconds();
  double left_out_ms_ = 0;
  double compile_ms_ = 0;
  double last_token_ms_ = 0;
  bool has_lost_step_ = false;
  std::optional<double> first_token_ms_;
  std::vector<double> step_ms_;
};

}  // namespace mpsrun
