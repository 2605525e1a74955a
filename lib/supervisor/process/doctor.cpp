#include "process/doctor.h"

#include <algorithm>

#include "base/text.h"
#include "process/stop_signals.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): macOS declares it nowhere.

namespace mpsrun {
namespace {

constexpr int most_crashes = 25;

std::vector<Variable> relevant_variables() {
  std::vector<Variable> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const std::string name = text.substr(0, text.find('='));
    const bool relevant = (name.starts_with("PYTORCH_") && contains(name, "MPS")) || name.starts_with("MTL_") ||
                          name.starts_with("METAL_") || name.starts_with("MPSRUN_EMULATOR_") || name == "MPSRUN_NO_GPU";
    if (relevant) variables.push_back({name, text.substr(std::min(name.size() + 1, text.size()))});
  }
  std::ranges::sort(variables, {}, &Variable::name);
  return variables;
}

void advise(const Health& health, Findings& findings) {
  if (health.rosetta) {
    findings.push_back({.kind = FindingKind::Rosetta,
                        .severity = Severity::Warning,
                        .message = "mpsrun is an Intel program here, and runs under Rosetta",
                        .hint = "Build it again in a terminal where uname -m prints arm64."});
  }
  if (health.gpus.empty()) {
    findings.push_back({.kind = FindingKind::NoGpu,
                        .severity = Severity::Warning,
                        .message = "libtorch finds no GPU",
                        .hint = "MPS needs a Mac with macOS 14 or later. --device mps-emulated checks a model against "
                                "its rules anywhere."});
  }
  for (const auto& [name, value] : health.variables) {
    std::string effect;
    if (name == "PYTORCH_ENABLE_MPS_FALLBACK")
      effect = "hides work on the CPU from other programs; mpsrun ignores it, and names each fallback";
    if (name == "PYTORCH_MPS_FAST_MATH") effect = "trades accuracy for speed, which can fail a comparison";
    if (name.ends_with("WATERMARK_RATIO"))
      effect = "moves the limit on GPU memory, and 0 lets a model starve the system";
    if (name == "MTL_DEBUG_LAYER" || name == "MTL_SHADER_VALIDATION" || name == "METAL_DEVICE_WRAPPER_TYPE")
      effect = "turns on Metal's checks, which slow every call";
    if (!effect.empty() && (value != "0" || name.ends_with("RATIO")))
      findings.push_back({.kind = FindingKind::VariableSet,
                          .severity = Severity::Warning,
                          .message = concat(name, ' ', effect),
                          .hint = "unset " + name});
  }
}

void warn_of_faults(const DeviceHealth& device, Findings& findings) {
  for (const FaultProbe& probe : device.probes.value_or(std::vector<FaultProbe>())) {
    // The emulator has those that its rules give it.
    if (!probe.shows_fault() || (device.emulated && probe.avoided)) continue;
    findings.push_back({.kind = FindingKind::SilentHazard,
                        .severity = Severity::Warning,
                        .message = concat(device.type, " has the fault of ", probe.source, " in ", probe.op),
                        .op = probe.op,
                        .hint = probe.avoided ? "mpsrun avoids it. Other programs may not."
                                              : "mpsrun cannot avoid it here, so do not use --once."});
  }
}

DeviceHealth health_in(const Report& report, const Job& job) {
  DeviceHealth device =
      report.doctor && !report.doctor->devices.empty() ? report.doctor->devices.front() : DeviceHealth{job.device};
  const std::vector<FaultProbe> probes = device.probes.value_or(std::vector<FaultProbe>());
  const bool has_crashed_as_foreseen = report.exit_code == ExitCode::FailsOnDevice && !probes.empty() &&
                                       probes.back().result == "crash" && probes.back().avoided;
  if (!has_crashed_as_foreseen) device.error = report.error;
  device.usable = !device.error;
  return device;
}

// After a crash, it goes on with the next check.
void add_self_test(Supervisor& supervisor, Job job, DeviceHealth& device) {
  for (int crashes = 1;; ++crashes) {
    const Report report = supervisor.perform(job);
    device.self_test = health_in(report, job).self_test;
    if (!report.error) return;
    if (!device.self_test || !device.self_test->running) {
      std::tie(device.error, device.usable) = std::pair(report.error, false);
      return;
    }
    SelfTest& test = *device.self_test;
    test.disagreements.push_back(std::exchange(test.running, std::nullopt).value_or(Disagreement()));
    test.disagreements.back().message = report.error->message;
    if (crashes == most_crashes || report.exit_code != ExitCode::FailsOnDevice) return;
    job.self_test = test;
  }
}

}  // namespace

Report describe_machine(Supervisor& supervisor, Job job) {
  job.command = Command::Doctor;
  job.device = "auto";
  return supervisor.perform(job);
}

DeviceHealth examine_device(Supervisor& supervisor, Job job) {
  job.command = Command::Doctor;
  Job probing = job;
  probing.self_test.reset();
  DeviceHealth device = health_in(supervisor.perform(probing), job);
  const bool has_opened = !device.dtypes.empty();
  if (job.self_test && has_opened && received_stop_signal() == 0) add_self_test(supervisor, job, device);
  return device;
}

Report run_doctor(Job job, const LogSink& log) {
  Supervisor supervisor(log);
  Report report = describe_machine(supervisor, job);
  if (report.error || !report.doctor) return report;
  Health health = *report.doctor;
  health.variables = relevant_variables();
  advise(health, report.findings);
  std::vector<std::string> names = health.gpus;
  names.insert(names.end(), {"mps-emulated", "cpu"});
  if (job.device != "auto") names = {job.device};
  Job on_mlx = job;
  on_mlx.device = names.front();
  on_mlx.engine = "mlx";
  for (const std::string& name : names) {
    job.device = name;
    const DeviceHealth& device = health.devices.emplace_back(examine_device(supervisor, job));
    warn_of_faults(device, report.findings);
    if (device.error && !report.error) report.fail(Error(ExitCode::DeviceUnusable, *device.error));
    job.self_test.reset();  // Only the first gets one.
    if (received_stop_signal() == 0) continue;
    report.fail(explain_signal({.stage = Stage::Probe}, received_stop_signal()));
    break;
  }
  // MLX is optional, so doctor does not fail without it.
  if (!report.error) health.mlx = examine_device(supervisor, on_mlx);
  report.doctor = health;
  return report;
}

}  // namespace mpsrun
