#include "jobs/speed.h"

#include <ATen/Parallel.h>

#include "base/text.h"
#include "formats/nested.h"
#include "jobs/tuning.h"
#include "jobs/verdict.h"
#include "measure/profile.h"
#include "measure/steady.h"
#include "measure/timing.h"
#include "model/source.h"

namespace mpsrun {
namespace {

// Where the CPU's outputs depend on its random numbers, or there are none, the general graph's stand in.
Leaves wanted_of(const Call& call, Executable& general, const Stack& inputs, uint64_t seed) {
  return call.reference && !call.reference->drew_random_numbers ? call.reference->outputs : general.run(inputs, seed);
}

// With the same optimisation as the device, in the file's own dtype.
Latency time_cpu(const Job& job, const Program& tuned, const Call& call, const Progress& progress) {
  Executable general(tuned, cpu_device());
  const Leaves wanted = wanted_of(call, general, call.inputs, job.seed);
  const Criteria criteria{precision_of(tuned, call.inputs, cpu_device()), job.comparison};
  const Choice choice = choose_plan(job, {tuned, general, call.inputs, wanted, criteria}, progress);
  progress.enter(Stage::Cpu);
  return measure_latency(steady_call(choice.plan ? *choice.plan->executable : general, call.inputs), job.timing);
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

std::optional<PlanInfo> add_plan(const Job& job, Deployment& deployment, const Call& call, const Progress& progress) {
  const Stack inputs = deployment.cast_inputs(call.inputs);
  const Leaves wanted = wanted_of(call, deployment.executable(), inputs, job.seed);
  Choice choice = choose_plan(
      job, {deployment.placement().program, deployment.executable(), inputs, wanted, criteria_for(job, deployment)},
      progress);
  if (choice.plan) deployment.adopt(call.inputs, std::move(*choice.plan));
  return choice.info;
}

void time_both(const Job& job, const Program& tuned, const Call& call, const Deployment& deployment,
               Progress& progress) {
  const Device& device = deployment.device();
  Timings& timings = progress.timings();
  timings.cpu_threads = at::get_num_threads();
  if (!device.info().emulated) {
    progress.enter(Stage::Device);
    try {
      timings.device = measure_latency(steady_call(deployment.fastest(), deployment.inputs()), job.timing);
      if (!device.is_cpu()) timings.transfer_ms = time_transfers(deployment.fastest(), deployment.inputs());
    } catch (const std::exception& error) {
      throw device_failure(error, device);
    }
  }
  if (device.is_cpu()) {
    timings.cpu = timings.device;
    return;
  }

  progress.enter(Stage::Cpu);
  const Latency cpu = time_cpu(job, tuned, call, progress);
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
