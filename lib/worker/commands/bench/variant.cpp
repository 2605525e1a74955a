#include "commands/bench/variant.h"

#include "base/text.h"
#include "base/wording.h"
#include "graph/runtime/foreign_device.h"
#include "measure/timing/memory.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

constexpr double warmup_ms = 250;
constexpr double round_ms = 150;
constexpr double noisy_spread = 0.1;
constexpr double notable_drift = 1.1;

int64_t peak_bytes_of(const Runner& runner) {
  const ForeignDevice* foreign = as_foreign(runner.device());
  if (foreign == nullptr) return peak_tensor_bytes(runner.program_in_use(), runner.device(), runner.adapted().inputs);
  foreign->take_peak_bytes();
  runner.call_parts();
  return foreign->take_peak_bytes();
}

void summarize(const Samples& samples, const Runner& runner, BenchCase& result) {
  const Latency latency = latency_of(samples.times_ms, samples.warmup_calls);
  result.latency = latency;
  result.round_medians_ms = samples.round_medians_ms;
  result.items_per_second = static_cast<double>(result.batch_size) * 1000 / latency.median_ms;
  for (int percent = 0; percent <= 100; ++percent)
    result.percentiles_ms.push_back(quantile(samples.times_ms, percent / 100.0));
  result.peak_tensor_bytes = peak_bytes_of(runner);
}

void add_speedups(const BenchCase& cpu, const Runner& runner, BenchCase& result) {
  result.speedup = paired_ratio(cpu.round_medians_ms, result.round_medians_ms);
  if (runner.device().is_cpu()) return;
  const double transfer = runner.time_transfers();
  std::vector<double> with_transfer = result.round_medians_ms;
  for (double& time : with_transfer) time += transfer;
  result.transfer_ms = transfer;
  result.speedup_with_transfer = paired_ratio(cpu.round_medians_ms, with_transfer);
}

}  // namespace

void warn_of_unsteadiness(const BenchCase& result, Findings& findings) {
  const std::string name = describe_case(result);
  const double drift = drift_of(result.round_medians_ms).value_or(1);
  if (std::max(drift, 1 / drift) > notable_drift) {
    findings.push_back(
        {.kind = FindingKind::TimingDrift,
         .severity = Severity::Warning,
         .message = concat(name, " took ", format_number(drift), " times as long in the last rounds as in the first"),
         .hint =
             drift > 1 ? "The machine may be throttling. Let it cool, and keep it plugged in." : "Raise --warmup."});
  } else if (const double spread = relative_spread(result.round_medians_ms); spread > noisy_spread) {
    findings.push_back({.kind = FindingKind::TimingNoise,
                        .severity = Severity::Warning,
                        .message = concat(name, " varies by ", format_number(spread * 100, 2), "% from round to round"),
                        .hint = "Close other programs, or raise --rounds."});
  }
}

Findings time_variants(std::vector<BenchVariant>& variants, const TimingOptions& timing, int most_rounds,
                       const Progress& progress) {
  std::vector<std::pair<const Runner*, BenchCase*>> timed;
  std::vector<TimedCall> calls;
  for (BenchVariant& variant : variants) {
    if (!variant.session || !variant.session->runner().device().is_timed()) continue;
    timed.emplace_back(&variant.session->runner(), &variant.result);
    calls.push_back(variant.session->runner().timed_call());
  }
  // An interval needs two rounds.
  const int rounds = std::clamp(timing.iterations.value_or(most_rounds), 2, most_rounds);
  const Schedule schedule{.warmup_calls = timing.warmup,
                          .warmup_ms = warmup_ms,
                          .rounds = rounds,
                          .calls = timing.iterations,
                          .round_ms = round_ms};
  const auto log_round = [&](int round) { progress.log(concat("timing round ", round + 1, " of ", rounds)); };
  const std::vector<Samples> samples = time_interleaved(calls, schedule, now_milliseconds, log_round);

  Findings findings;
  const BenchCase& cpu = variants.front().result;
  for (size_t i = 0; i < timed.size(); ++i) {
    const auto [runner, result] = timed[i];
    summarize(samples[i], *runner, *result);
    if (result != &cpu && cpu.latency) add_speedups(cpu, *runner, *result);
    warn_of_unsteadiness(*result, findings);
  }
  return findings;
}

}  // namespace mpsrun
