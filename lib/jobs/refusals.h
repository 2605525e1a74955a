// Applies --float64 and --fallback to what a device refuses.
#pragma once

#include "jobs/subject.h"
#include "passes/survey.h"

namespace mpsrun {

// Everything float64 that would have to be on the device: weights, constants, inputs and the graph's own casts.
// Each finding names one offender, and still needs its severity.
Findings float64_offenders(const Survey& survey, const Subject& subject, const Stack& inputs, const Device& device);

// What to change in the Python so that the operator runs on MPS.
std::string python_remedy(const Refusal& refusal);

// Reports the operators that go to the CPU. Throws FailsOnDevice, with every offender as a finding, if the job's
// flags forbid that. `requested` are those that --cpu-op names.
void settle_refusals(const Survey& survey, const Subject& subject, const Stack& inputs, const Device& device,
                     const std::vector<const Node*>& requested, Findings& findings);

}  // namespace mpsrun
