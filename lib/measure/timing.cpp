#include "measure/timing.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "protocol/statistics.h"

namespace mpsrun {
namespace {

constexpr size_t least_iterations = 3;
constexpr size_t most_iterations = 1000;

}  // namespace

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

Latency measure_latency(const TimedCall& timed, const TimingOptions& options, double budget_ms, const Clock& clock) {
  const size_t warmup = sample_times(timed, options.warmup, 1, budget_ms / 4, clock).size();
  return latency_of(sample_times(timed, options.iterations, least_iterations, budget_ms, clock),
                    static_cast<int64_t>(warmup));
}

double time_once(const std::function<void()>& call) {
  const double start = now_milliseconds();
  call();
  return now_milliseconds() - start;
}

}  // namespace mpsrun
