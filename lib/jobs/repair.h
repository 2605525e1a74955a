// Brings a model to the device and judges it. With --repair, it goes on until the outputs match or nothing is left to
// try.
#pragma once

#include "jobs/verdict.h"

namespace mpsrun {

// Fills in the report's outputs and comparison. `tuned` is the program before it is cast or placed.
std::unique_ptr<Deployment> deploy_and_compare(Subject& subject, const Call& call, const Program& tuned,
                                               const Device& device, Progress& progress);

}  // namespace mpsrun
