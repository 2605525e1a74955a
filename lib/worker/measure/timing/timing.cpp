#include "measure/timing/timing.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "protocol/statistics.h"

namespace mpsrun {
namespace {

constexpr size_t least_iterations = 3;
constexpr size_t most_iterations = 1000;

// The times of `count` calls, or else of as many as the budget allows, and no fewer than `least`.
std::vector<double> sample_times(const TimedCall& timed, std::optional<int> count, size_t least, double budget_ms,
                                 const Clock& clock) {
  std::vector<double> times;
  const double deadline = clock() + budget_ms;
  const auto wants_more = [&] {
    if (count) return std::cmp_less(times.size(), *count);
    return times.size() < least || (times.size() < most_iterations && clock() < deadline);
  };
  while (wants_more()) {
    if (timed.prepare) timed.prepare();
    const double start = clock();
    timed.call();
    times.push_back(clock() - start);
  }
  return times;
}

// An even share of the calls, where their number is given.
std::optional<int> calls_in_round(const Schedule& schedule, int round) {
  if (!schedule.calls) return std::nullopt;
  return std::max(1, (*schedule.calls + round) / schedule.rounds);
}

}  // namespace

std::vector<Samples> time_interleaved(const std::vector<TimedCall>& calls, const Schedule& schedule, const Clock& clock,
                                      const std::function<void(int round)>& before_round) {
  std::vector<Samples> samples(calls.size());
  for (size_t i = 0; i < calls.size(); ++i) {
    if (calls[i].take_turn) calls[i].take_turn();
    samples[i].warmup_calls = std::ssize(sample_times(calls[i], schedule.warmup_calls, 1, schedule.warmup_ms, clock));
  }

  for (int round = 0; round < schedule.rounds; ++round) {
    if (before_round) before_round(round);
    for (size_t turn = 0; turn < calls.size(); ++turn) {
      const size_t i = (turn + round) % calls.size();
      if (calls[i].take_turn) calls[i].take_turn();
      const std::vector<double> times = sample_times(calls[i], calls_in_round(schedule, round),
                                                     schedule.least_calls_in_round, schedule.round_ms, clock);
      samples[i].times_ms.insert(samples[i].times_ms.end(), times.begin(), times.end());
      samples[i].round_medians_ms.push_back(quantile(times, 0.5));
    }
    const bool is_out_of_time = clock() >= schedule.deadline_ms;
    if (is_out_of_time) break;
  }
  return samples;
}

Latency measure_latency(const TimedCall& timed, const TimingOptions& options, double budget_ms, const Clock& clock) {
  const Schedule schedule{.warmup_calls = options.warmup,
                          .warmup_ms = budget_ms / 4,
                          .calls = options.iterations,
                          .round_ms = budget_ms,
                          .least_calls_in_round = least_iterations};
  const Samples samples = time_interleaved({timed}, schedule, clock).front();
  return latency_of(samples.times_ms, samples.warmup_calls);
}

}  // namespace mpsrun
