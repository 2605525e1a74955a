// Chooses workarounds for the operators that a device gets wrong.
#pragma once

#include "measure/compare/rerun.h"
#include "protocol/options.h"

namespace mpsrun {

// Finds those operators in one run, and gives each its next workaround: contiguous inputs, then float32, then the CPU.
// Nothing if there is none left to try.
std::optional<Workarounds> next_workarounds(Workarounds workarounds, const Rerun& on_device);

// The words of the flags that ask for them.
std::vector<std::string> flags_for(const Workarounds& workarounds);

}  // namespace mpsrun
