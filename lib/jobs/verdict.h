// Judges the device's outputs against the CPU's.
#pragma once

#include "jobs/deployment.h"
#include "jobs/reference.h"
#include "measure/compare.h"

namespace mpsrun {

// `tuned` is the program before it was cast or placed.
Comparison compare_with_cpu(Subject& subject, const Call& call, const Program& tuned, const Deployment& deployment,
                            const Leaves& outputs, Progress& progress);

Criteria criteria_for(const Job& job, const Deployment& deployment);

// Throws Mismatch if there is one.
void require_match(const Comparison& comparison, const Job& job);

}  // namespace mpsrun
