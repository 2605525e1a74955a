// What people do without mpsrun: load on the CPU, call .to(device), and run.
#pragma once

#include "device/device.h"
#include "jobs/subject.h"

namespace mpsrun {

// Does just that. Returns why it fails, if it does.
std::optional<Problem> try_plain_recipe(const Subject& subject, const Stack& inputs, const Device& device);

// For --strict: throws FailsOnDevice if it fails, or if `findings` show that it would only seem to work.
void require_plain_recipe(const Subject& subject, const Stack& inputs, const Device& device, const Findings& findings);

}  // namespace mpsrun
