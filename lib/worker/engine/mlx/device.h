// A device with MLX computing on it.
#pragma once

#include "device/device.h"

namespace mpsrun {

// On the hardware of this device. Under the emulator, that is MLX's CPU. Throws DeviceUnusable if
// the build has no MLX, or MLX does not have that hardware.
std::unique_ptr<Device> open_mlx(const std::shared_ptr<const Device>& hardware);

}  // namespace mpsrun
