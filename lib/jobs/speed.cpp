#include "jobs/speed.h"

#include <ATen/Parallel.h>

#include "formats/nested.h"
#include "measure/profile.h"
#include "measure/timing.h"
#include "model/source.h"
#include "protocol/text.h"

namespace mpsrun {
namespace {

constexpr double transfer_budget_ms = 100;

// Every call starts from the same state and inputs, so that neither grows nor overflows on the way.
Latency time_calls(Executable& executable, const Stack& inputs, const Device& device, const TimingOptions& options) {
  Stack uploaded = executable.upload(inputs);
  const auto prepare = [&] {
    executable.reset_state();
    if (executable.effects().changes_inputs) uploaded = executable.upload(inputs);
    device.synchronize();
  };
  const auto call = [&] {
    executable.call(uploaded);
    device.synchronize();
  };
  return measure_latency({prepare, call}, options);
}

// The inputs up and the outputs down.
double time_transfers(const Deployment& deployment) {
  Executable& executable = deployment.executable();
  executable.reset_state();
  const std::vector<at::Tensor> outputs = tensors_in(executable.call(executable.upload(deployment.inputs())));
  const auto transfer = [&] {
    executable.upload(deployment.inputs());
    for (const at::Tensor& output : outputs) output.cpu();
    deployment.device().synchronize();
  };
  return measure_latency({nullptr, transfer}, {}, transfer_budget_ms).median_ms;
}

void price_fallbacks(const Deployment& deployment, Findings& findings) {
  if (deployment.directions().on_host.empty()) return;
  const Device& device = deployment.device();
  const bool emulated = device.info().emulated;
  for (const auto& [node, share] : emulated ? cpu_shares(deployment.program(), deployment.inputs())
                                            : fallback_shares(deployment.placement(), device, deployment.inputs())) {
    if (!deployment.directions().on_host.contains(node)) continue;
    const std::string op = op_name(*node);
    const std::string where = where_of(*node);
    const auto finding = std::ranges::find_if(findings, [&](const Finding& other) {
      return other.kind == "cpu_fallback" && other.op == op && other.where == where;
    });
    if (finding == findings.end()) continue;
    std::optional<double>& total = emulated ? finding->cpu_time_share : finding->time_share;
    total = total.value_or(0) + share;
  }
}

}  // namespace

void time_both(const Job& job, const Program& tuned, const Stack& inputs, const Deployment& deployment,
               Progress& progress) {
  const Device& device = deployment.device();
  Timings& timings = progress.timings();
  timings.cpu_threads = at::get_num_threads();
  if (!device.info().emulated) {
    progress.enter(Stage::Device);
    try {
      timings.device = time_calls(deployment.executable(), deployment.inputs(), device, job.timing);
      if (!device.is_cpu()) timings.transfer_ms = time_transfers(deployment);
    } catch (const std::exception& error) {
      throw device_failure(error, device);
    }
  }
  if (device.is_cpu()) {
    timings.cpu = timings.device;
    return;
  }

  progress.enter(Stage::Cpu);
  Executable on_cpu(tuned, cpu_device());
  const Latency cpu = time_calls(on_cpu, inputs, cpu_device(), job.timing);
  timings.cpu = cpu;
  progress.enter(Stage::Device);
  price_fallbacks(deployment, progress.report.findings);
  if (!timings.device || !timings.transfer_ms) return;
  const double speedup = cpu.median_ms / timings.device->median_ms;
  timings.speedup = speedup;
  timings.speedup_with_transfer = cpu.median_ms / (timings.device->median_ms + *timings.transfer_ms);
  if (speedup <= 1) {
    progress.report.findings.push_back(
        {.kind = "cpu_faster",
         .severity = Severity::Warning,
         .message = concat("the CPU is faster than ", device.type(), " for these inputs"),
         .hint = "A GPU gains on larger batches."});
  }
}

}  // namespace mpsrun
