// Reports what placement moves that a plain .to(device) leaves behind.
#pragma once

#include "graph/adapt/placement/device_analysis.h"
#include "graph/import/format.h"
#include "graph/ir/weights.h"

namespace mpsrun {

// `program` is not frozen yet, so that names and devices are still as the file has them.
void report_left_behind(const Program& program, const DeviceAnalysis& analysis, const Device& device,
                        ModelFormat format, Findings& findings);

}  // namespace mpsrun
