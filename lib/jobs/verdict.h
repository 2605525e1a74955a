// Judges the device's outputs against the CPU's and against saved ones.
#pragma once

#include "formats/tensor_file.h"
#include "jobs/deployment.h"
#include "jobs/reference.h"

namespace mpsrun {

// `tuned` is the program before it was cast or placed.
Comparison compare_with_cpu(Subject& subject, const Call& call, const Program& tuned, const Deployment& deployment,
                            Progress& progress);

// Adds to `comparison`. Arrays are paired with the tensor leaves by name where the file has the leaves' names, and
// otherwise in order.
void compare_with_expected(const Job& job, const std::vector<NamedTensor>& expected, const Deployment& deployment,
                           Comparison& comparison);

// Throws Mismatch if there is one.
void require_match(const Comparison& comparison, const Job& job);

}  // namespace mpsrun
