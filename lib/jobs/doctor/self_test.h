// Runs a broad set of operators on a device, against the CPU and against MPS's rules.
#pragma once

#include "device/device.h"
#include "jobs/progress.h"

namespace mpsrun {

// Goes on after the checks that `test`, which is part of the report, has counted.
void run_self_test(const Device& device, SelfTest& test, const Progress& progress);

}  // namespace mpsrun
