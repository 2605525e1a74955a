// Shows the device's tensors to a CPU kernel as CPU tensors over the same bytes, for one call.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace mpsrun::emulator {

class HostViews {
 public:
  at::Tensor view_of(const at::Tensor& on_device);
  c10::Storage view_of(const c10::Storage& on_device);

  // Copies what the kernel did to a view's sizes or storage back to its device tensor.
  void write_back();

  // A kernel's result as a device tensor. In-place results keep their identity, and views their storage.
  at::Tensor to_device(const at::Tensor& result);

 private:
  template <class T>
  struct Pair {
    T device;
    T host;
  };

  c10::Storage device_storage_for(const c10::Storage& host);

  std::vector<Pair<at::Tensor>> tensors_;
  std::vector<Pair<c10::Storage>> storages_;
};

}  // namespace mpsrun::emulator
