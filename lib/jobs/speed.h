// Times the steady state on the device and on the CPU.
#pragma once

#include "jobs/deployment.h"
#include "jobs/reference.h"

namespace mpsrun {

// Gives the deployment a plan for calls of this form, if --optimize finds one.
std::optional<PlanInfo> add_plan(const Job& job, Deployment& deployment, const Call& call, const Progress& progress);

// `tuned` is the program before it was cast or placed. An emulated device is not timed.
void time_both(const Job& job, const Program& tuned, const Call& call, const Deployment& deployment,
               Progress& progress);

}  // namespace mpsrun
