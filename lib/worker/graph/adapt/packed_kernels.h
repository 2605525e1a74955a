// Gives packed weights the form that a device's kernel takes, and tells of those that have none.
#pragma once

#include "device/device.h"
#include "graph/ir/program.h"

namespace mpsrun {

Program with_packed_kernels(const Program& program, const Device& device, Findings& findings);

}  // namespace mpsrun
