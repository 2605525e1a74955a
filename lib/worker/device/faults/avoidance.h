// Keeps calls away from the known faults of a device's kernels.
//
// It sits in libtorch's dispatcher, and so sees the real arguments of every call: those of a plan, of a composite
// operator, and of mpsrun's own code too.
#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

#include "device/device.h"
#include "device/rule_table.h"

namespace mpsrun {

// From now on, for the calls of this thread. A call that only the CPU gets right is refused, and so gets a fallback.
void avoid_known_faults_on(const Device& device);

// Whether the fault was reported for this device's PyTorch and macOS, or else its probe fails on the hardware.
// A probe that passes lifts no rule, since a fault may depend on more than the probe repeats.
bool avoids(const Device& device, const mps_rules::Rule& fault);

// Whether that is done here, and not in the graph.
bool is_avoided_by_call(const mps_rules::Rule& fault);

// The workarounds that calls have had since they were last forgotten.
Findings applied_workarounds();
void forget_applied_workarounds();

// While it lives, calls get libtorch's kernels as any other program does.
class PlainKernels {
 public:
  PlainKernels();

 private:
  c10::impl::ExcludeDispatchKeyGuard excluded_;
};

}  // namespace mpsrun
