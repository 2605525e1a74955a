#include "device/emulator/backend.h"

#include <ATen/detail/MPSHooksInterface.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/alignment.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

namespace mpsrun::emulator {
namespace {

c10::DeviceType registered_type = c10::DeviceType::MPS;

// The emulator's tensors come from both of these. A GPU's allocator would reuse the memory of one widened weight for
// the next, and glibc does not do that for aligned blocks. So these align a plain one, and note its start before the
// data.
class ReusingAllocator : public c10::Allocator {
 public:
  explicit ReusingAllocator(bool is_for_host) : is_for_host_(is_for_host) {}

  c10::DataPtr allocate(size_t bytes) override {
    void* data = bytes == 0 ? nullptr : aligned_block(bytes);
    return {data, data, release, is_for_host_ ? c10::Device(at::kCPU) : device()};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }

 private:
  static void* aligned_block(size_t bytes) {
    char* start = static_cast<char*>(::operator new(bytes + c10::gAlignment));
    char* data = start + c10::gAlignment - (reinterpret_cast<uintptr_t>(start) % c10::gAlignment);
    reinterpret_cast<char**>(data)[-1] = start;
    return data;
  }

  static void release(void* data) {
    if (data != nullptr) ::operator delete(static_cast<char**>(data)[-1]);
  }

  bool is_for_host_;
};

template <c10::DeviceType Type>
class Guard : public c10::impl::NoOpDeviceGuardImpl<Type> {
 public:
  c10::Device getDevice() const override { return device(); }
  c10::Device exchangeDevice(c10::Device /*next*/) const override { return device(); }
  c10::Stream getStream(c10::Device /*of*/) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, device());
  }
  c10::Stream exchangeStream(c10::Stream next) const noexcept override { return next; }

  // Every operator has finished when it returns, so autograd's events have nothing to wait for.
  void record(void** /*event*/, const c10::Stream& /*stream*/, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {}
  void block(void* /*event*/, const c10::Stream& /*stream*/) const override {}
};

class MpsHooks : public at::MPSHooksInterface {
 public:
  void init() const override {}
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasMPS() const override { return true; }
  bool isOnMacOSorNewer(unsigned /*major*/, unsigned /*minor*/) const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::Allocator* getMPSDeviceAllocator() const override { return allocator(); }
  void deviceSynchronize() const override {}
};

class PrivateUseHooks : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
};

template <c10::DeviceType Type>
void register_guard() {
  static const Guard<Type> guard;
  static const c10::impl::DeviceGuardImplRegistrar registrar(Type, &guard);
}

}  // namespace

c10::Device device() { return {registered_type, 0}; }

c10::Allocator* allocator() {
  static ReusingAllocator tagging(false);
  return &tagging;
}

void register_backend(c10::Device device) {
  registered_type = device.type();
  static ReusingAllocator for_host(true);
  c10::SetAllocator(at::kCPU, &for_host);
  c10::SetAllocator(registered_type, allocator());
  if (device.is_mps()) {
    register_guard<c10::DeviceType::MPS>();
    at::MPSHooksRegistry()->Register("MPSHooks",
                                     [](auto... /*arguments before 2.13*/) { return std::make_unique<MpsHooks>(); });
  } else {
    register_guard<c10::DeviceType::PrivateUse1>();
    c10::register_privateuse1_backend("mps_emulated");
    static PrivateUseHooks hooks;
    at::RegisterPrivateUse1HooksInterface(&hooks);
  }
}

}  // namespace mpsrun::emulator
