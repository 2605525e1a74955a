#include "protocol/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

struct Moments {
  double mean = 0;
  double variance = 0;
  double count = 0;
};

Moments moments_of_logarithms(std::vector<double> values) {
  for (double& value : values) value = std::log(value);
  Moments moments{0, 0, static_cast<double>(std::max<size_t>(values.size(), 1))};
  moments.mean = std::accumulate(values.begin(), values.end(), 0.0) / moments.count;
  for (const double value : values)
    moments.variance += std::pow(value - moments.mean, 2) / std::max(moments.count - 1, 1.0);
  return moments;
}

// The 97.5th percentile of Student's distribution.
double student_factor(size_t count) {
  constexpr std::array small{12.706, 4.303, 3.182, 2.776};
  const size_t freedom = std::max<size_t>(count, 2) - 1;
  if (freedom <= small.size()) return small.at(freedom - 1);
  const double inverse = 1 / static_cast<double>(freedom);
  return 1.96 + inverse * (2.372 + inverse * (2.823 + inverse * 2.556));
}

Ratio around(double value, double variance_of_logarithm, size_t count) {
  const double margin = std::exp(student_factor(count) * std::sqrt(variance_of_logarithm));
  return {value, value / margin, value * margin};
}

}  // namespace

double quantile(std::vector<double> values, double fraction) {
  std::ranges::sort(values);
  const double position = fraction * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)],
                   position - static_cast<double>(below));
}

Latency latency_of(const std::vector<double>& times, int64_t warmup) {
  return {quantile(times, 0.5),
          quantile(times, 0),
          quantile(times, 0.1),
          quantile(times, 0.9),
          quantile(times, 0.99),
          std::ssize(times),
          warmup};
}

Ratio paired_ratio(const std::vector<double>& numerators, const std::vector<double>& denominators) {
  std::vector<double> ratios(numerators.size());
  std::ranges::transform(numerators, denominators, ratios.begin(), std::divides());
  const Moments moments = moments_of_logarithms(ratios);
  return around(std::exp(moments.mean), moments.variance / moments.count, ratios.size());
}

Ratio unpaired_ratio(double ratio, const std::vector<double>& numerators, const std::vector<double>& denominators) {
  const Moments top = moments_of_logarithms(numerators);
  const Moments bottom = moments_of_logarithms(denominators);
  return around(ratio, top.variance / top.count + bottom.variance / bottom.count,
                std::min(numerators.size(), denominators.size()));
}

std::string describe_interval(const Ratio& ratio) {
  return ratio.low && ratio.high ? concat(" (", format_number(*ratio.low), " to ", format_number(*ratio.high), ')')
                                 : "";
}

double relative_spread(const std::vector<double>& rounds) { return std::sqrt(moments_of_logarithms(rounds).variance); }

std::optional<double> drift_of(const std::vector<double>& rounds) {
  const auto third = std::ssize(rounds) / 3;
  if (third < 3) return std::nullopt;
  const std::vector<double> first(rounds.begin(), rounds.begin() + third);
  const std::vector<double> last(rounds.end() - third, rounds.end());
  const bool apart = quantile(last, 0) > quantile(first, 1) || quantile(last, 1) < quantile(first, 0);
  return apart ? std::optional(quantile(last, 0.5) / quantile(first, 0.5)) : std::nullopt;
}

}  // namespace mpsrun
