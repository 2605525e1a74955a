#include <ATen/Context.h>
#include <dlfcn.h>

#include <array>

#include "base/text.h"
#include "device/backends.h"
#include "device/cuda_replay.h"

namespace mpsrun {
namespace {

// Asks the driver itself, so that building needs no CUDA toolkit.
template <class... Arguments>
bool call_driver(const char* function, Arguments... arguments) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  void* const address = driver ? dlsym(driver, function) : nullptr;
  return address && reinterpret_cast<int (*)(Arguments...)>(address)(arguments...) == 0;
}

std::string gpu_name(int index) {
  std::array<char, 256> name{};
  return call_driver("cuDeviceGetName", name.data(), static_cast<int>(name.size()), index) ? name.data()
                                                                                           : "unnamed GPU";
}

bool has_tensor_float(int index) {
  constexpr int compute_capability_major = 75;
  int major = 0;
  return call_driver("cuDeviceGetAttribute", &major, compute_capability_major, index) && major >= 8;
}

class CudaDevice : public Device {
 public:
  explicit CudaDevice(int index)
      : Device(c10::Device(at::kCUDA, static_cast<c10::DeviceIndex>(index)), {"cuda", gpu_name(index)}),
        has_tf32_(has_tensor_float(index)) {}

  void synchronize() const override { at::detail::getCUDAHooks().deviceSynchronize(handle().index()); }

  std::optional<int64_t> memory_limit() const override {
    size_t bytes = 0;
    return call_driver("cuDeviceTotalMem_v2", &bytes, int{handle().index()}) ? std::optional<int64_t>(bytes)
                                                                             : std::nullopt;
  }

  VendorKernels vendor_kernels() const override {
    return at::Context::hasCuDNN() ? VendorKernels::Cudnn : VendorKernels::None;
  }

  void search_for_kernels(bool on) const override { at::globalContext().setBenchmarkCuDNN(on); }

  std::unique_ptr<Replay> record(const std::function<void()>& work) const override {
    return record_cuda_graph(handle().index(), work);
  }

  bool uses_tf32(const std::string& op) const override {
    const auto names = [&](std::initializer_list<const char*> parts) {
      return std::ranges::any_of(parts, [&](const char* part) { return contains(op, part); });
    };
    const at::Context& settings = at::globalContext();
    return has_tf32_ && ((settings.allowTF32CuDNN() && names({"conv", "lstm", "gru", "rnn"})) ||
                         (settings.allowTF32CuBLAS() && names({"mm", "matmul", "linear", "einsum", "attention"})));
  }

 private:
  bool has_tf32_;
};

}  // namespace

int cuda_device_count() { return at::detail::getCUDAHooks().deviceCount(); }

std::unique_ptr<Device> open_cuda(int index) {
  at::globalContext().lazyInitDevice(at::kCUDA);
  return std::make_unique<CudaDevice>(index);
}

}  // namespace mpsrun
