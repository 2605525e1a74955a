#include "protocol/statistics.h"

#include "batch/progress_bar.h"
#include "commands/bench/sweep.h"
#include "report/baseline.h"
#include "testing.h"

using namespace mpsrun;

TEST_CASE("a paired ratio has Student's interval") {
  // The logarithms have mean 0.5 and deviation sqrt(0.025); t(0.975, 4) is 2.776.
  const Ratio ratio =
      paired_ratio({std::exp(0.3), std::exp(0.4), std::exp(0.5), std::exp(0.6), std::exp(0.7)}, {1, 1, 1, 1, 1});
  CHECK(std::log(ratio.value) == doctest::Approx(0.5));
  CHECK(std::log(ratio.high.value_or(0)) == doctest::Approx(0.5 + 2.776 * std::sqrt(0.025 / 5)));
  CHECK(paired_ratio({2, 4, 20}, {1, 2, 10}).low.value_or(0) == doctest::Approx(2));
}

TEST_CASE("drift is a trend, and not noise") {
  CHECK(drift_of({1, 1, 1, 1.2, 1.3, 1.4, 1.5, 1.5, 1.5}) == 1.5);
  CHECK(!drift_of({1, 2, 1, 2, 1, 2, 2, 1, 2}));
  CHECK(relative_spread({1, 2, 1, 2}) > 0.3);
  CHECK(relative_spread({3, 3, 3}) == doctest::Approx(0));
}

TEST_CASE("a slowdown must pass both the noise and the threshold") {
  const auto timed = [](const std::vector<double>& rounds) {
    Report report;
    report.bench = {
        {{.device = "mps", .dtype = "float32", .latency = latency_of(rounds, 0), .round_medians_ms = rounds}}, {}, {}};
    return report;
  };
  const auto verdict = [&](const std::vector<double>& rounds) {
    Report report = timed(rounds);
    compare_with_baseline(report, timed({1, 1.01, 0.99, 1}), 10);
    return report.exit_code;
  };
  CHECK(verdict({1.2, 1.21, 1.19, 1.2}) == ExitCode::TooSlow);
  CHECK(verdict({1.05, 1.05, 1.05, 1.05}) == ExitCode::Success);
  CHECK(verdict({0.8, 1.2, 1.2, 2}) == ExitCode::Success);
}

TEST_CASE("a GPU wins from the size after which it never loses") {
  const auto first_win = [](const std::vector<double>& lower_bounds) {
    std::vector<BenchCase> cases;
    cases.reserve(lower_bounds.size());
    for (const double low : lower_bounds)
      cases.push_back({.device = "mps",
                       .dtype = "float32",
                       .batch_size = std::ssize(cases) + 1,
                       .speedup_with_transfer = Ratio{2, low, 3}});
    return crossovers_of(cases).at(0).batch_size;
  };
  CHECK(first_win({1.1, 0.9, 1.2, 1.5}) == 3);
  CHECK(!first_win({1.1, 0.9}));
}

TEST_CASE("progress gives the rate and the time left") {
  const BatchSummary so_far{500, 2, 0, 0, 0, ""};
  CHECK(describe_progress(so_far, 2000, 20) == "[#####---------------] 500/2000  20 items/s  1:15 left  2 failed");
  CHECK(describe_progress(so_far, std::nullopt, 20) == "500  20 items/s  2 failed");
}
