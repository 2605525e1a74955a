#include "commands/run/speed.h"

#include "graph/adapt/adapt.h"
#include "graph/ir/source_lines.h"
#include "measure/timing/profile.h"

namespace mpsrun {

DeviceSpeed time_device(const Runner& runner, const TimingOptions& timing) {
  const Device& device = runner.device();
  DeviceSpeed speed;
  try {
    if (device.is_timed()) speed.latency = measure_latency(runner.timed_call(), timing);
    if (device.is_timed() && !device.is_cpu()) speed.transfer_ms = runner.time_transfers();
  } catch (const std::exception& error) {
    throw device_failure(error, device);
  }
  return speed;
}

Latency time_cpu(const LoadedModel& model, const Program& frozen, const Call& call, const TuningOptions& plans,
                 const TimingOptions& timing, const Progress& progress) {
  progress.enter(Stage::Cpu);
  Runner runner(adapt(model, frozen, call.inputs, cpu_device(), {.seed = plans.seed}, progress), plans, progress);
  runner.make_plan(call);
  return measure_latency(runner.timed_call(), timing);
}

Findings with_fallback_shares(Findings findings, const AdaptedModel& adapted) {
  if (adapted.constraints.on_host.empty()) return findings;
  const bool emulated = !adapted.device->is_timed();
  const Shares shares = emulated ? cpu_shares(adapted.program, adapted.inputs)
                                 : fallback_shares(adapted.placed, *adapted.device, adapted.inputs);
  for (const auto& [node, share] : shares) {
    if (!adapted.constraints.on_host.contains(node)) continue;
    const std::string op = op_name(*node);
    const std::string where = where_of(*node);
    const auto finding = std::ranges::find_if(findings, [&](const Finding& other) {
      return other.kind == FindingKind::CpuFallback && other.op == op && other.where == where;
    });
    if (finding == findings.end()) continue;
    std::optional<double>& total = emulated ? finding->cpu_time_share : finding->time_share;
    total = total.value_or(0) + share;
  }
  return findings;
}

}  // namespace mpsrun
