#include <unistd.h>

#include "commands/commands.h"
#include "commands/first_steps.h"
#include "data/tensor/dtype.h"
#include "device/host.h"
#include "measure/diagnose/self_test.h"
#include "measure/diagnose/self_test_models.h"

namespace mpsrun {
namespace {

bool computes_in(const Device& device, c10::ScalarType dtype) {
  try {
    device.probe(dtype);
    return device.holds(dtype);
  } catch (const c10::Error&) {
    return false;
  }
}

}  // namespace

void examine_devices(const Job& job, Context& context) {
  Health& health = context.report.doctor.emplace();
  health.memory_bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  health.rosetta = is_translated();
  if (!job.repro.empty()) write_self_test_models(job.repro);
  if (job.device == "auto") {
    context.enter(Stage::Probe);
    health.gpus = present_gpus();
    return;
  }
  const std::unique_ptr<Device> device = open_reported_device(job.device, job, context);
  DeviceHealth& found =
      health.devices.emplace_back(DeviceHealth{device->type(), device->info().name, device->info().emulated, true});
  if (job.engine == "mlx") found.mlx_version = device->engine().version;
  found.memory_bytes = device->memory_limit();
  for (const c10::ScalarType dtype : {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble}) {
    if (computes_in(*device, dtype)) found.dtypes.push_back(dtype_name(dtype));
  }
  if (!job.self_test) return;
  found.self_test = run_self_test(*device, *job.self_test, [&](const SelfTest& so_far) {
    found.self_test = so_far;
    context.enter(Stage::Device);
  });
}

}  // namespace mpsrun
