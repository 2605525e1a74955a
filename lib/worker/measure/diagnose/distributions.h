// Tells whether a device's random kernel draws from the CPU's distribution.
#pragma once

#include "data/tensor/nested.h"

namespace mpsrun {

// One call of the operator. Its first result holds what it drew.
using Sampler = std::function<Stack()>;

// Calls each until it has a thousand values. Two samples of one distribution fail less than once in a billion times.
bool draw_alike(const Sampler& on_device, const Sampler& on_cpu);

}  // namespace mpsrun
