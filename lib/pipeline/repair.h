// Chooses workarounds for the operators that a device gets wrong.
#pragma once

#include "adapt/adapted_model.h"

namespace mpsrun {

// Finds those operators in one run, and gives each its next workaround: contiguous inputs, then float32, then the CPU.
// Nothing if there is none left to try.
std::optional<Workarounds> next_workarounds(const AdaptedModel& adapted, uint64_t seed);

// The words of the flags that ask for them.
std::vector<std::string> flags_for(const Workarounds& workarounds);

}  // namespace mpsrun
