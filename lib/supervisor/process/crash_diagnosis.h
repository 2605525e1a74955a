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

// The warning for a job that goes on without plans, after a worker ended so in Stage::Plan.
Finding plan_abandoned(const Problem& ending);

Error explain_signal(const LastKnown& last, int signal);
Error explain_timeout(const LastKnown& last, double seconds);
Error explain_crash(const LastKnown& last, int wait_status);

}  // namespace mpsrun
