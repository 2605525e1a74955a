// Statistics of timings.
#pragma once

#include <optional>
#include <vector>

#include "protocol/speed.h"

namespace mpsrun {

// Of at least one value, in any order.
double quantile(std::vector<double> values, double fraction);

Latency latency_of(const std::vector<double>& times, int64_t warmup);

// The geometric mean of the rounds' ratios, with Student's interval. Needs two rounds.
Ratio paired_ratio(const std::vector<double>& numerators, const std::vector<double>& denominators);

// The interval around the ratio of two separate runs, from the spread of each one's rounds.
Ratio unpaired_ratio(double ratio, const std::vector<double>& numerators, const std::vector<double>& denominators);

// " (1.4 to 1.6)", or nothing if the ratio has no interval.
std::string describe_interval(const Ratio& ratio);

// The deviation of the rounds, as a fraction of their mean.
double relative_spread(const std::vector<double>& rounds);

// The last third of the rounds over the first, if each of the one is beyond all of the other.
std::optional<double> drift_of(const std::vector<double>& rounds);

}  // namespace mpsrun
