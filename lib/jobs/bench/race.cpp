#include "base/text.h"
#include "base/wording.h"
#include "jobs/bench/contender.h"
#include "measure/memory.h"
#include "measure/steady.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

constexpr double warmup_ms = 250;
constexpr double round_ms = 150;
constexpr double noisy_spread = 0.1;
constexpr double notable_drift = 1.1;

struct Lane {
  Contender& contender;
  TimedCall call;
  int64_t warmup = 0;
  std::vector<double> times{};
};

void warn_of_unsteadiness(const BenchCase& result, Findings& findings) {
  const std::string name = describe_case(result);
  const double drift = drift_of(result.round_medians_ms).value_or(1);
  if (std::max(drift, 1 / drift) > notable_drift) {
    findings.push_back(
        {.kind = "timing_drift",
         .severity = Severity::Warning,
         .message = concat(name, " took ", format_number(drift), " times as long in the last rounds as in the first"),
         .hint =
             drift > 1 ? "The machine may be throttling. Let it cool, and keep it plugged in." : "Raise --warmup."});
  } else if (const double spread = relative_spread(result.round_medians_ms); spread > noisy_spread) {
    findings.push_back({.kind = "timing_noise",
                        .severity = Severity::Warning,
                        .message = concat(name, " varies by ", format_number(spread * 100, 2), "% from round to round"),
                        .hint = "Close other programs, or raise --rounds."});
  }
}

void summarize(const Lane& lane, const BenchCase& cpu) {
  BenchCase& result = lane.contender.result;
  const Deployment& deployment = *lane.contender.deployment;
  const Latency latency = latency_of(lane.times, lane.warmup);
  result.latency = latency;
  result.items_per_second = static_cast<double>(result.batch_size) * 1000 / latency.median_ms;
  for (int percent = 0; percent <= 100; ++percent)
    result.percentiles_ms.push_back(quantile(lane.times, percent / 100.0));
  result.peak_tensor_bytes = peak_tensor_bytes(deployment.fastest_program(), deployment.device(), deployment.inputs());
  if (&result == &cpu || cpu.round_medians_ms.empty()) return;
  result.speedup = paired_ratio(cpu.round_medians_ms, result.round_medians_ms);
  if (deployment.device().is_cpu()) return;
  const double transfer = time_transfers(deployment.fastest(), deployment.inputs());
  std::vector<double> with_transfer = result.round_medians_ms;
  for (double& time : with_transfer) time += transfer;
  result.transfer_ms = transfer;
  result.speedup_with_transfer = paired_ratio(cpu.round_medians_ms, with_transfer);
}

}  // namespace

void race(std::vector<Contender>& contenders, const Job& job, Progress& progress) {
  std::vector<Lane> lanes;
  for (Contender& contender : contenders) {
    if (!contender.is_timed()) continue;
    Lane& lane = lanes.emplace_back(
        Lane{contender, steady_call(contender.deployment->fastest(), contender.deployment->inputs())});
    lane.warmup = std::ssize(sample_times(lane.call, job.timing.warmup, 1, warmup_ms));
  }
  const int total = job.timing.iterations.value_or(INT_MAX);
  const int rounds = std::clamp(total, 2, job.bench.rounds);
  for (int round = 0; round < rounds; ++round) {
    const auto count = job.timing.iterations ? std::optional(std::max(1, (total + round) / rounds)) : std::nullopt;
    // Each goes first in turn.
    for (size_t i = 0; i < lanes.size(); ++i) {
      Lane& lane = lanes[(i + round) % lanes.size()];
      progress.send({lane.contender.deployment->device().is_cpu() ? Stage::Cpu : Stage::Device});
      const std::vector<double> times = sample_times(lane.call, count, 1, round_ms);
      lane.times.insert(lane.times.end(), times.begin(), times.end());
      lane.contender.result.round_medians_ms.push_back(quantile(times, 0.5));
    }
  }
  for (const Lane& lane : lanes) {
    summarize(lane, contenders.front().result);
    warn_of_unsteadiness(lane.contender.result, progress.report.findings);
  }
}

}  // namespace mpsrun
