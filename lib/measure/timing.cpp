#include "measure/timing.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

namespace mpsrun {
namespace {

constexpr size_t least_iterations = 3;
constexpr size_t most_iterations = 1000;

double quantile(const std::vector<double>& sorted, double fraction) {
  const double position = fraction * static_cast<double>(sorted.size() - 1);
  const auto below = static_cast<size_t>(position);
  const size_t above = std::min(below + 1, sorted.size() - 1);
  return sorted[below] + (sorted[above] - sorted[below]) * (position - static_cast<double>(below));
}

std::vector<double> sample(const TimedCall& timed, std::optional<int> count, size_t least, double budget_ms,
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

}  // namespace

double steady_milliseconds() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Latency measure_latency(const TimedCall& timed, const TimingOptions& options, double budget_ms, const Clock& clock) {
  const size_t warmup = sample(timed, options.warmup, 1, budget_ms / 4, clock).size();
  std::vector<double> times = sample(timed, options.iterations, least_iterations, budget_ms, clock);
  std::ranges::sort(times);
  return {quantile(times, 0.5),
          times.front(),
          quantile(times, 0.1),
          quantile(times, 0.9),
          static_cast<int64_t>(times.size()),
          static_cast<int64_t>(warmup)};
}

double time_once(const std::function<void()>& call) {
  const double start = steady_milliseconds();
  call();
  return steady_milliseconds() - start;
}

}  // namespace mpsrun
