// The supervisor's half of `chat`: the user's turns, from a terminal or from lines of standard input.
#pragma once

#include "process/worker_link.h"

namespace mpsrun {

struct ChatDisplay {
  std::function<void(const std::string&)> show_text;
  std::function<void()> end_answer;
  std::function<void(const std::string&)> show_remark;
};

// The report has a line for each turn, as a batch's has.
Report supervise_chat(const Job& job, const ChatDisplay& display, const LogSink& log);

}  // namespace mpsrun
