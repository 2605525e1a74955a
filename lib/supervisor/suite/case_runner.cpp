#include "suite/case_runner.h"

#include <algorithm>

#include "base/clock.h"
#include "base/text.h"
#include "process/doctor.h"

namespace mpsrun {
namespace {

constexpr double probe_seconds = 120;

bool has(const DeviceHealth& device, const std::string& capability) {
  return capability == "gpu" ? !device.emulated && device.type != "cpu"
                             : std::ranges::count(device.dtypes, capability) > 0;
}

void judge(const Case& subject, Report& report) {
  const auto unchecked = std::ranges::find(report.findings, FindingKind::SpeedNotChecked, &Finding::kind);
  if (report.exit_code != subject.expected_exit) {
    if (!report.error)
      report.fail(Error(ExitCode::Mismatch, concat("it should end with exit code ",
                                                   static_cast<int>(subject.expected_exit), ", and succeeded")));
    report.status = CaseStatus::Failed;
  } else if (unchecked != report.findings.end()) {
    report.status = CaseStatus::Skipped;
    report.skip_reason = unchecked->message + "; the rest holds";
  } else {
    report.status = CaseStatus::Passed;
  }
}

}  // namespace

// "auto" is the first GPU, and never the CPU.
const DeviceHealth& CaseRunner::health_of(const Job& job, const std::string& device) {
  if (devices_.contains(device)) return devices_.at(device);
  Job probe;
  probe.device = device;
  probe.threads = job.threads;
  probe.in_suite = true;
  probe.timeout_seconds = probe_seconds;
  if (device != "auto") return devices_[device] = examine_device(supervisor_, probe);
  const Report survey = describe_machine(supervisor_, probe);
  if (survey.doctor && !survey.doctor->gpus.empty())
    return devices_[device] = health_of(job, survey.doctor->gpus.front());
  return devices_[device] = {.type = device, .error = survey.error.value_or(Problem{"there is no GPU"})};
}

Report CaseRunner::perform(const Case& subject, Job job) {
  const DeviceHealth& wanted = health_of(job, job.device);
  const bool emulates = !wanted.usable && subject.allow_emulator;
  const DeviceHealth& device = emulates ? health_of(job, "mps-emulated") : wanted;
  Report report;
  const auto lacking = std::ranges::find_if_not(subject.requirements,
                                                [&](const std::string& capability) { return has(device, capability); });
  if (device.error) {
    report.fail(Error(ExitCode::DeviceUnusable, device.error->message,
                      "--allow-emulator uses the emulator in its place. mpsrun doctor says more."));
    report.status = CaseStatus::Failed;
    return report;
  }
  if (lacking != subject.requirements.end()) {
    report.device = {device.type, device.name, device.emulated};
    report.status = CaseStatus::Skipped;
    report.skip_reason = *lacking == "gpu" ? concat("it needs a real GPU, which ", device.type, " is not")
                                           : concat(device.type, " has no ", *lacking);
  } else {
    if (emulates || job.device == "auto") job.device = device.type;
    report = supervisor_.perform(job);
    judge(subject, report);
  }
  if (emulates && wanted.error)
    report.findings.push_back(
        {FindingKind::EmulatorUsed, Severity::Warning, "the emulator stands in for a GPU: " + wanted.error->message});
  return report;
}

Report CaseRunner::run(const Case& subject, Job job) {
  const double start = now_seconds();
  Report report = perform(subject, std::move(job));
  report.name = subject.name;
  report.seconds = now_seconds() - start;
  return report;
}

}  // namespace mpsrun
