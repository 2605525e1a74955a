// Compares a benchmark with a saved one.
#pragma once

#include "protocol/report.h"

namespace mpsrun {

// A report of `bench` or `run`. Throws BadInput.
Report read_baseline(const std::string& path);

// Adds each case's ratio. A case fails the report if it is slower beyond noise, and by more than `most_percent`.
// The CPU's cases count only where no GPU was timed.
void compare_with_baseline(Report& report, const Report& baseline, double most_percent);

}  // namespace mpsrun
