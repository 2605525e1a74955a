// A device that obeys MPS's rules and computes with the CPU's kernels. It shows nothing about speed or about Metal.
#pragma once

#include <c10/core/Device.h>

namespace mpsrun::emulator {

// Registers the device with libtorch for the rest of the process, and returns it.
// Call it before anything asks libtorch about MPS, since libtorch caches the answer.
c10::Device install();

}  // namespace mpsrun::emulator
