// What libtorch needs of any device: hooks, a guard and an allocator.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/core/Device.h>

namespace mpsrun::emulator {

void register_backend(c10::Device device);

c10::Device device();

// Hands out host memory that is tagged as the device's.
c10::Allocator* allocator();

}  // namespace mpsrun::emulator
