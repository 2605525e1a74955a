#include "device/device.h"

#include <ATen/Context.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <c10/util/Exception.h>
#include <torch/version.h>

#include "base/text.h"
#include "base/wording.h"
#include "device/backends.h"
#include "device/faults/avoidance.h"
#include "device/host.h"
#include "device/mps_rules.h"

namespace mpsrun {
namespace {

constexpr const char* emulator_hint = "--device mps-emulated checks a model against MPS's rules without a GPU.";

class CpuDevice : public Device {
 public:
  CpuDevice() : Device(at::kCPU, {"cpu", chip_name()}) {}

  VendorKernels vendor_kernels() const override {
    return at::hasMKLDNN() ? VendorKernels::OneDnn : VendorKernels::None;
  }
};

std::unique_ptr<Device> open_cpu() { return std::make_unique<CpuDevice>(); }

std::unique_ptr<Device> open_by_name(const std::string& name) {
  if (name == "cpu") return open_cpu();
  if (name == "mps-emulated") return open_emulated_mps();
  if (name.starts_with("mps")) {
    if (mps_is_present()) return open_mps();
    throw Error(ExitCode::DeviceUnusable, "there is no MPS device: it needs a Mac with macOS 14 or later",
                emulator_hint);
  }
  const int index = name == "cuda" ? 0 : std::stoi(name.substr(name.find(':') + 1));
  if (index < cuda_device_count()) return open_cuda(index);
  throw Error(ExitCode::DeviceUnusable,
              concat("there is no ", name, ": libtorch finds ",
                     count_of(static_cast<size_t>(cuda_device_count()), "CUDA device")),
              "CUDA needs an NVIDIA GPU, its driver, and a CUDA build of libtorch (MPSRUN_SETUP=wheel scripts/build).");
}

}  // namespace

EngineInfo Device::engine() const { return {"libtorch", TORCH_VERSION}; }

bool Device::holds(c10::ScalarType dtype) const {
  if (follows_mps_rules()) return mps_rules::holds(dtype);
  return is_cpu() || !c10::isQIntType(dtype);
}

bool Device::holds(const at::Tensor& tensor) const {
  if (!needs_placement() || !tensor.defined()) return true;
  if (tensor.is_mkldnn() || !holds(tensor.scalar_type())) return false;
  return !follows_mps_rules() ||
         (tensor.layout() == at::kStrided && !tensor.is_nested() && tensor.dim() <= mps_rules::largest_rank);
}

at::Tensor Device::upload(const at::Tensor& tensor) const {
  if (!tensor.defined()) return tensor;
  const at::Tensor detached = tensor.detach();
  at::Tensor copy = !needs_placement() || !holds(tensor) ? detached.clone() : detached.to(handle_);
  return tensor.requires_grad() ? copy.set_requires_grad(true) : copy;
}

at::Tensor Device::new_weight(at::IntArrayRef sizes, c10::ScalarType dtype) const {
  return at::empty(sizes, at::dtype(dtype).device(handle_));
}

void Device::seed(uint64_t seed) const {
  // The emulator draws from the CPU's generator.
  for (const c10::Device owner : {c10::Device(at::kCPU), info_.emulated ? c10::Device(at::kCPU) : handle_}) {
    at::Generator generator = at::globalContext().defaultGenerator(owner);
    generator.set_current_seed(seed);
  }
}

void Device::probe(c10::ScalarType dtype) const {
  // Numbers this small are exact in every floating dtype.
  const at::Tensor matrix = at::arange(64).remainder(5).reshape({8, 8}).to(at::kFloat);
  const at::Tensor there = upload(matrix.to(dtype));
  const at::Tensor result = there.mm(there).add(there);
  synchronize();
  TORCH_CHECK(result.cpu().to(at::kFloat).equal(matrix.mm(matrix).add(matrix)),
              "a small matrix product came out wrong");
}

const Device& cpu_device() {
  static const std::unique_ptr<Device> cpu = open_cpu();
  return *cpu;
}

std::unique_ptr<Device> open_device(const std::string& name, Findings& findings) {
  std::string chosen = name;
  if (name == "auto") chosen = present_gpus().empty() ? "cpu" : present_gpus().front();
  if (name == "auto" && chosen == "cpu") {
    findings.push_back({.kind = FindingKind::DeviceChosen,
                        .severity = Severity::Warning,
                        .message = "no GPU was found, so everything runs on the CPU",
                        .hint = emulator_hint});
  } else if (name == "auto") {
    findings.push_back({FindingKind::DeviceChosen, Severity::Note, "--device auto chose " + chosen});
  }
  try {
    std::unique_ptr<Device> device = open_by_name(chosen);
    device->probe(at::kFloat);
    avoid_known_faults_on(*device);
    return device;
  } catch (const c10::Error& error) {
    throw Error(
        ExitCode::DeviceUnusable,
        concat(chosen, " is present but not usable: ", first_line(error.what_without_backtrace())),
        concat("Virtual machines, hosted CI Macs among them, can report a GPU that does not work.\n", emulator_hint));
  }
}

std::vector<std::string> present_gpus() {
  std::vector<std::string> names;
  if (std::getenv("MPSRUN_NO_GPU") != nullptr) return names;
  if (mps_is_present()) names.emplace_back("mps");
  for (int i = 0; i < cuda_device_count(); ++i) names.push_back(i == 0 ? "cuda" : concat("cuda:", i));
  return names;
}

}  // namespace mpsrun
