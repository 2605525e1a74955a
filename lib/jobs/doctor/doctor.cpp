#include <unistd.h>

#include "device/host.h"
#include "formats/dtype.h"
#include "jobs/doctor/self_test.h"
#include "jobs/jobs.h"
#include "jobs/opening.h"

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

void examine(const Job& job, Progress& progress) {
  Health& health = progress.report.doctor.emplace();
  health.memory_bytes = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  health.rosetta = is_translated();
  if (job.device == "auto") {
    progress.enter(Stage::Probe);
    health.gpus = present_gpus();
    return;
  }
  const std::unique_ptr<Device> device = open_reported_device(job.device, job, progress);
  DeviceHealth& found =
      health.devices.emplace_back(DeviceHealth{device->type(), device->info().name, device->info().emulated, true});
  found.memory_bytes = device->memory_limit();
  for (const c10::ScalarType dtype : {at::kFloat, at::kHalf, at::kBFloat16, at::kDouble}) {
    if (computes_in(*device, dtype)) found.dtypes.push_back(dtype_name(dtype));
  }
  if (job.self_test) run_self_test(*device, found.self_test.emplace(*job.self_test), progress);
}

}  // namespace mpsrun
