// Waits for input on descriptors.
#pragma once

#include <vector>

namespace mpsrun {

// For each, whether it can be read or has ended. All are false if the time passes or a signal comes. One of -1 is
// ignored.
std::vector<bool> wait_for_input(const std::vector<int>& descriptors, double seconds);

}  // namespace mpsrun
