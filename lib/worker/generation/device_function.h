// A small function of our own, in TorchScript, that runs on any device and with any engine.
#pragma once

#include "graph/runtime/executable.h"

namespace mpsrun {

class DeviceFunction {
 public:
  // The source defines `forward(self, ...)`, which makes no tensor out of nothing.
  DeviceFunction(const std::string& source, const Device& device);

  at::Tensor upload(const at::Tensor& tensor) const;

  // With tensors on the device, where its results stay. It does not wait for them.
  std::vector<at::Tensor> operator()(Stack arguments) const;

 private:
  std::shared_ptr<Executable> executable_;
};

}  // namespace mpsrun
