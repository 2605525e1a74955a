#include "device/emulator/backend.h"

#include <ATen/detail/MPSHooksInterface.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <c10/core/impl/alloc_cpu.h>

namespace mpsrun::emulator {
namespace {

c10::DeviceType registered_type = c10::DeviceType::MPS;

class TaggingAllocator : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    return {data, data, &c10::free_cpu, device()};
  }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }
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
  static TaggingAllocator tagging;
  return &tagging;
}

void register_backend(c10::Device device) {
  registered_type = device.type();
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
