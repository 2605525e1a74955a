// Times a repeated call: warmed up, within a short budget, with median and spread.
#pragma once

#include <functional>

#include "base/clock.h"
#include "protocol/job.h"
#include "protocol/report.h"

namespace mpsrun {

// Milliseconds since some fixed moment.
using Clock = std::function<double()>;

struct TimedCall {
  std::function<void()> prepare;  // Before each call, and not timed.
  std::function<void()> call;     // Returns only when the work is finished.
};

inline constexpr double default_budget_ms = 1000;

// The times of `count` calls, or else of as many as the budget allows, and no fewer than `least`.
std::vector<double> sample_times(const TimedCall& timed, std::optional<int> count, size_t least, double budget_ms,
                                 const Clock& clock = now_milliseconds);

// A quarter of the budget is spent on warming up, before the budget itself.
Latency measure_latency(const TimedCall& timed, const TimingOptions& options, double budget_ms = default_budget_ms,
                        const Clock& clock = now_milliseconds);

double time_once(const std::function<void()>& call);

}  // namespace mpsrun
