// Explains a worker that ended without finishing its report.
#pragma once

#include <string>

#include "protocol/event.h"

namespace mpsrun {

struct LastKnown {
  Stage stage = Stage::Start;
  Report report{};
  std::string where{};
};

// "running on the CPU"
std::string describe_stage(const LastKnown& last);

Error explain_signal(const LastKnown& last, int signal);
Error explain_timeout(const LastKnown& last, double seconds);
Error explain_crash(const LastKnown& last, int wait_status);

}  // namespace mpsrun
