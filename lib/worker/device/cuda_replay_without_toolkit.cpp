#include "device/cuda_replay.h"

namespace mpsrun {

std::unique_ptr<Replay> record_cuda_graph(c10::DeviceIndex /*device*/, const std::function<void()>& /*work*/) {
  return nullptr;
}

}  // namespace mpsrun
