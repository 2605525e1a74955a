// Reports what placement moves that a plain .to(device) leaves behind.
#pragma once

#include "model/weights.h"
#include "passes/locations.h"

namespace mpsrun {

// `program` is not frozen yet, so that names and devices are still as the file has them.
void report_repairs(const Program& program, const Locations& locations, const Device& device, Findings& findings);

}  // namespace mpsrun
