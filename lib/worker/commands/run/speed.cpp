#include "commands/run/speed.h"

#include "graph/adapt/adapt.h"
#include "graph/ir/source_lines.h"
#include "measure/timing/profile.h"
#include "protocol/pinned_progress.h"
#include "session/session.h"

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
                 size_t device_weight_bytes, const TimingOptions& timing, const Progress& progress) {
  progress.enter(Stage::Cpu);
  constexpr size_t bytes_always_allowed = size_t{32} << 20U;
  const auto weights = std::make_shared<WeightStore>(cpu_device());
  weights->limit_repacked_bytes(std::max(device_weight_bytes, bytes_always_allowed));
  const PinnedProgress on_cpu(progress, Stage::Cpu);
  Session session(model, frozen, cpu_device(), {{.seed = plans.seed, .weights = weights}, plans}, on_cpu);
  session.adapt_for(call.inputs);
  session.report_to(progress);
  session.plan_for(call);
  return measure_latency(session.runner().timed_call(), timing);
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
