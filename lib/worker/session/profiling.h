// Where the time of a call goes, from runs of its own in which the device finishes each operator before the next.
#pragma once

#include "session/runner.h"

namespace mpsrun {

struct Profiled {
  Profile profile;
  std::string trace;  // In Chrome's JSON format, which Perfetto opens.
};

// `device` may be the CPU itself. An emulated device has its calls counted, and no times.
Profiled profile_both(const LoadedModel& model, const Runner& cpu, const Runner& device);

}  // namespace mpsrun
