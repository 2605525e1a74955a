// Times a repeated call: warmed up, within a short budget, with median and spread.
#pragma once

#include <cmath>
#include <functional>

#include "base/clock.h"
#include "protocol/options.h"
#include "protocol/report.h"

namespace mpsrun {

// Milliseconds since some fixed moment.
using Clock = std::function<double()>;

struct TimedCall {
  std::function<void()> prepare;      // Before each call, and not timed.
  std::function<void()> call;         // Returns only when the work is finished.
  std::function<void()> take_turn{};  // Before its warm-up, and its part of each round.
};

// Where a number of calls is not given, a time decides.
struct Schedule {
  std::optional<int> warmup_calls{};
  double warmup_ms = 0;
  int rounds = 1;
  std::optional<int> calls{};  // Over all rounds.
  double round_ms = 0;
  size_t least_calls_in_round = 1;
  double deadline_ms = HUGE_VAL;  // On the clock. No round but the first starts after it.
};

struct Samples {
  int64_t warmup_calls = 0;
  std::vector<double> times_ms;
  std::vector<double> round_medians_ms;
};

// The calls take turns in each round, and each goes first in turn, so that a busy moment harms them all alike.
std::vector<Samples> time_interleaved(const std::vector<TimedCall>& calls, const Schedule& schedule,
                                      const Clock& clock = now_milliseconds,
                                      const std::function<void(int round)>& before_round = {});

inline constexpr double default_budget_ms = 1000;

// One call in one round. A quarter of the budget is spent on warming up, before the budget itself.
Latency measure_latency(const TimedCall& timed, const TimingOptions& options, double budget_ms = default_budget_ms,
                        const Clock& clock = now_milliseconds);

}  // namespace mpsrun
