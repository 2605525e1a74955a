// Times the steady state on the device and on the CPU.
#pragma once

#include "jobs/deployment.h"

namespace mpsrun {

// `tuned` and `inputs` are the CPU's: the same tuning, in the file's own dtype. An emulated device is not timed.
void time_both(const Job& job, const Program& tuned, const Stack& inputs, const Deployment& deployment,
               Progress& progress);

}  // namespace mpsrun
