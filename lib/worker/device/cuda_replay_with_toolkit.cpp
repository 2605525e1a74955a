#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/StreamGuard.h>

#include "device/cuda_replay.h"

namespace mpsrun {
namespace {

class CudaGraph : public Replay {
 public:
  CudaGraph(c10::DeviceIndex device, const std::function<void()>& work) {
    // The default stream cannot be captured. Each other stream gets its own workspaces, so one serves all graphs.
    static std::map<c10::DeviceIndex, c10::cuda::CUDAStream> streams;
    const c10::cuda::CUDAStream stream =
        streams.try_emplace(device, c10::cuda::getStreamFromPool(false, device)).first->second;
    const c10::StreamGuard on_stream(stream.unwrap());
    work();  // Kernels are chosen and workspaces made in a first call, which a capture would not allow.
    stream.unwrap().synchronize();
    graph_.capture_begin();
    try {
      work();
    } catch (...) {
      graph_.capture_end();
      throw;
    }
    graph_.capture_end();
  }

  void run() override { graph_.replay(); }

 private:
  at::cuda::CUDAGraph graph_;
};

}  // namespace

std::unique_ptr<Replay> record_cuda_graph(c10::DeviceIndex device, const std::function<void()>& work) {
  return std::make_unique<CudaGraph>(device, work);
}

}  // namespace mpsrun
