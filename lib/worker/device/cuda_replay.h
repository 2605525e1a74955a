// CUDA graphs. Their headers need the CUDA toolkit, so a build has one of two sources for this.
#pragma once

#include "device/device.h"

namespace mpsrun {

// Null in a build without the toolkit.
std::unique_ptr<Replay> record_cuda_graph(c10::DeviceIndex device, const std::function<void()>& work);

}  // namespace mpsrun
