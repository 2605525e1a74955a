// A place to run tensors. The CPU, MPS, CUDA and the emulator differ only in what is behind this interface.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <string>

#include "protocol/progress.h"
#include "protocol/report.h"

namespace mpsrun {

// Work that a device has recorded, and can queue again as a whole.
class Replay {
 public:
  virtual ~Replay() = default;
  virtual void run() = 0;
};

enum class VendorKernels : uint8_t { None, Cudnn, OneDnn };

class Device {
 public:
  Device(c10::Device handle, DeviceInfo info) : handle_(handle), info_(std::move(info)) {}
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  c10::Device handle() const { return handle_; }
  const DeviceInfo& info() const { return info_; }
  const std::string& type() const { return info_.type; }

  // Whether it is libtorch's CPU, which every other is compared with.
  virtual bool is_cpu() const { return handle_.is_cpu(); }

  // Whether libtorch computes there, away from the host, so that a graph needs copies between the two.
  bool needs_placement() const { return !handle_.is_cpu(); }

  // What computes there.
  virtual EngineInfo engine() const;

  // "mps", or "mps with mlx".
  std::string label() const { return device_label(type(), engine().name); }

  // The same hardware, with libtorch computing.
  virtual const Device& with_libtorch() const { return *this; }

  // Whether its times say something about hardware. An emulator's do not.
  bool is_timed() const;

  // Waits for all the work that was queued. Throws if some of it has failed.
  virtual void synchronize() const {}

  virtual bool follows_mps_rules() const { return false; }

  // Whether this operator multiplies float32 in TF32, with a 10-bit mantissa.
  virtual bool uses_tf32(const std::string& /*op*/) const { return false; }

  // What the device says that a process may use.
  virtual std::optional<int64_t> memory_limit() const { return std::nullopt; }

  // Frees what the device keeps for the shapes that it has met.
  virtual void empty_caches() const {}

  virtual VendorKernels vendor_kernels() const { return VendorKernels::None; }

  // While this is on, the first call with each shape tries several kernels, and keeps the fastest.
  virtual void search_for_kernels(bool /*on*/) const {}

  // Null if the device cannot. `work` may be called more than once, and queues the same kernels each time.
  virtual std::unique_ptr<Replay> record(const std::function<void()>& /*work*/) const { return nullptr; }

  virtual bool holds(c10::ScalarType dtype) const;
  bool holds(const at::Tensor& tensor) const;

  // A copy of a CPU tensor on this device, or on the CPU if the device cannot hold it.
  at::Tensor upload(const at::Tensor& tensor) const;

  // A large weight in the memory from which this device reads it. It is not copied if it is there already.
  virtual at::Tensor keep_weight(const at::Tensor& weight) const { return needs_placement() ? upload(weight) : weight; }

  // Room for one there, with no values yet.
  virtual at::Tensor new_weight(at::IntArrayRef sizes, c10::ScalarType dtype) const;

  // Seeds the CPU's random numbers and this device's.
  void seed(uint64_t seed) const;

  // Allocates, computes and reads back in this dtype. Throws if a step fails or the result is wrong.
  void probe(c10::ScalarType dtype) const;

 private:
  c10::Device handle_;
  DeviceInfo info_;
};

using SharedDevice = std::shared_ptr<const Device>;

const Device& cpu_device();

inline Stage stage_of_work_on(const Device& device) { return device.is_cpu() ? Stage::Cpu : Stage::Device; }

bool mps_is_present();

// As --device names them, in the order in which `auto` takes them.
std::vector<std::string> present_gpus();

// `name` is what --device takes. Throws DeviceUnusable if it is absent or fails its probe.
std::unique_ptr<Device> open_device(const std::string& name, Findings& findings);

}  // namespace mpsrun
