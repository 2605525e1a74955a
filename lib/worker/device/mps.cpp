#include <ATen/detail/MPSHooksInterface.h>
#include <torch/version.h>

#include "device/backends.h"
#include "device/emulator/emulator.h"
#include "device/host.h"
#include "device/metal_errors.h"

namespace mpsrun {
namespace {

// The emulator supplies libtorch's MPS hooks, so this class serves it unchanged.
class MpsDevice : public Device {
 public:
  MpsDevice(c10::Device handle, DeviceInfo info) : Device(handle, std::move(info)) {
    constexpr bool libtorch_reports_failures = TORCH_VERSION_MINOR >= 15;
    if (this->info().emulated || !libtorch_reports_failures) watch_standard_error();
  }

  void synchronize() const override {
    if (handle().is_mps()) at::detail::getMPSHooks().deviceSynchronize();
    require_no_failed_command_buffer();
  }

  // That clears its cache of graphs too, which grows with each new shape.
  void empty_caches() const override {
    if (!info().emulated) at::detail::getMPSHooks().emptyCache();
  }

  std::optional<int64_t> memory_limit() const override {
    if (info().emulated) return std::nullopt;
    return at::detail::getMPSHooks().getRecommendedMaxMemory();
  }

  bool follows_mps_rules() const override { return true; }
};

}  // namespace

// The hooks are asked only if they exist: libtorch would cache their absence, and miss the emulator's.
bool mps_is_present() { return at::MPSHooksRegistry()->Has("MPSHooks") && at::detail::getMPSHooks().hasMPS(); }

std::unique_ptr<Device> open_mps() {
  return std::make_unique<MpsDevice>(c10::Device(at::kMPS, 0), DeviceInfo{"mps", chip_name()});
}

std::unique_ptr<Device> open_emulated_mps() {
  return std::make_unique<MpsDevice>(emulator::install(), DeviceInfo{"mps-emulated", "MPS's rules on the CPU", true});
}

}  // namespace mpsrun
