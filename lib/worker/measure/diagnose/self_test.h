// Runs a broad set of operators on a device, against the CPU and against MPS's rules.
#pragma once

#include <functional>

#include "device/device.h"

namespace mpsrun {

// Goes on after the checks that `test` has counted. `before_check` gets the results so far, with the check that is
// about to run, since that one may kill the process.
SelfTest run_self_test(const Device& device, SelfTest test, const std::function<void(const SelfTest&)>& before_check);

}  // namespace mpsrun
