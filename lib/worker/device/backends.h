// The devices that open_device chooses among.
#pragma once

#include "device/device.h"

namespace mpsrun {

std::unique_ptr<Device> open_mps();
std::unique_ptr<Device> open_emulated_mps();

int cuda_device_count();
std::unique_ptr<Device> open_cuda(int index);

}  // namespace mpsrun
