// What people do without mpsrun: load on the CPU, call .to(device), and run.
#pragma once

#include "device/device.h"
#include "jobs/subject.h"

namespace mpsrun {

// Does just that with a loaded module. Throws what the model throws.
Leaves run_plain_recipe(const Subject& subject, torch::jit::Module module, const Stack& inputs, const Device& device);

// Why it fails for the subject's file, if it does, or if the `findings` of a run show that it only seems to work.
std::optional<Problem> try_plain_recipe(const Subject& subject, const Stack& inputs, const Device& device,
                                        const Findings& findings);

// That failure as the error of --strict.
Error strict_failure(Problem failure, const Device& device);

}  // namespace mpsrun
