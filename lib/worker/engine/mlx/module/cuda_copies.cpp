#include "engine/mlx/module/cuda_copies.h"

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace mpsrun::lowering {
namespace {

template <class... Arguments>
void call_cuda(const std::string& function, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  const int status = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver, function.c_str()))(arguments...);
  if (status != 0) throw std::runtime_error(function + " failed with CUDA's error " + std::to_string(status));
}

}  // namespace

void copy_to_cuda(const void* host, void* device, size_t bytes) {
  call_cuda("cuMemcpyHtoD_v2", device, host, bytes);
  // MLX's stream does not wait for that of the copy.
  call_cuda("cuStreamSynchronize", nullptr);
}

void copy_from_cuda(const void* device, void* host, size_t bytes) { call_cuda("cuMemcpyDtoH_v2", host, device, bytes); }

}  // namespace mpsrun::lowering
