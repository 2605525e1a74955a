#include <unistd.h>

#include "base/text.h"
#include "commands/commands.h"
#include "commands/first_steps.h"
#include "data/tensor/dtype.h"
#include "device/faults/probes.h"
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

ProbeResult probe_plainly(const std::string& probe, const Device& device) {
  const PlainKernels plain;
  return run_probe(probe, device.handle());
}

void require_sound_kernels(const Device& device) {
  for (const char* probe : basic_probes()) {
    const ProbeResult result = probe_plainly(probe, device);
    if (result == ProbeResult::Right) continue;
    throw Error(ExitCode::DeviceUnusable,
                concat(device.type(), " is present but not usable: ", expression_of(probe),
                       result == ProbeResult::Wrong ? " came out wrong" : " failed"),
                "mpsrun doctor --self-test tells what else is wrong.");
  }
}

// Each stands as a crash until it has returned.
void probe_known_faults(const Device& device, std::vector<FaultProbe>& probes, const Context& context) {
  constexpr std::array names{"right", "wrong", "refused"};
  for (const mps_rules::Rule* fault : mps_rules::known_faults()) {
    const bool is_assumed = fault->effect == mps_rules::Effect::Aborts && device.follows_mps_rules();
    FaultProbe& probe = probes.emplace_back(FaultProbe{fault->operators.front(), fault->source, "crash", is_assumed});
    context.enter(Stage::Device);
    const ProbeResult result = probe_plainly(fault->probe, device);
    probe.avoided = avoids(device, *fault);
    if (probe.avoided && result == ProbeResult::Wrong && is_avoided_by_call(*fault))
      probe.avoided = run_probe(fault->probe, device.handle()) != ProbeResult::Wrong;
    probe.result = names.at(static_cast<size_t>(result));
    forget_applied_workarounds();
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
  if (!job.self_test) {
    if (!device->needs_placement()) return;
    require_sound_kernels(*device);
    // Each case of a suite runs the probes that it needs.
    if (!job.in_suite) probe_known_faults(*device, found.probes.emplace(), context);
    return;
  }
  found.self_test = run_self_test(*device, *job.self_test, [&](const SelfTest& so_far) {
    found.self_test = so_far;
    context.enter(Stage::Device);
  });
}

}  // namespace mpsrun
