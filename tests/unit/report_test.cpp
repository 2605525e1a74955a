#include <cmath>

#include "base/escaping.h"
#include "base/text.h"
#include "measure/timing/timing.h"
#include "protocol/codec.h"
#include "report/summary.h"
#include "testing.h"

namespace mpsrun {
namespace {

std::string summary_of_speed(double speedup, double with_transfer) {
  Report report;
  report.model = {"m.pt", "forward"};
  report.device = {"cuda", "a GPU"};
  report.inputs.emplace();
  report.outputs.emplace();
  report.timings = {.speedup = speedup, .speedup_with_transfer = with_transfer};
  return render_summary(report, {});
}

TEST_CASE("the summary says plainly who wins") {
  CHECK(contains(summary_of_speed(4, 3), "cuda is 4 times as fast as the CPU (3 with transfers)."));
  CHECK(contains(summary_of_speed(0.25, 0.2), "The CPU wins: it is 4 times as fast as cuda."));
  CHECK(contains(summary_of_speed(1.5, 0.9), "but the CPU wins once transfers are counted."));
}

TEST_CASE("repairs of devices share one line, and no fallback is hidden") {
  Report report;
  report.model = {"m.pt2", "forward"};
  report.inputs.emplace();
  for (int i = 0; i < 9; ++i) {
    const std::string where = concat("m.py:", i);
    report.findings.push_back(
        {FindingKind::BakedDevice, Severity::Repaired, concat("op", i, " has a fixed device"), where});
    report.findings.push_back(
        {FindingKind::CpuFallback, Severity::Repaired, concat("op", i % 7, " runs on the CPU"), where});
  }
  const std::string summary = render_summary(report, {});
  CHECK(contains(summary, "9 places made their tensors on the CPU"));
  CHECK_FALSE(contains(summary, "has a fixed device"));
  CHECK(contains(summary, "m.py:0, m.py:7: op0 runs on the CPU"));
  CHECK(contains(summary, "m.py:6: op6 runs on the CPU"));
  CHECK(contains(render_summary(report, {.complete = true}), "m.py:8: op8 has a fixed device"));
}

TEST_CASE("a report crosses the channel whole") {
  Report report;
  report.outputs = {{{.name = "a\xff", .shape = std::vector<int64_t>{}, .min = -HUGE_VAL, .max = std::nan("")}}};
  report.fail(Error(ExitCode::TimedOut, "slow"));
  const std::string json = to_json_text(decode_event(encode(Event{.report = report})).report.value_or(Report()));
  CHECK(json == to_json_text(report));
  for (const char* part : {R"("shape": [])", R"("min": "-Infinity")", R"("max": "NaN")", R"("exit_code": 7)"})
    CHECK(contains(json, part));
  CHECK_FALSE(contains(json, "mean"));
}

TEST_CASE("words are quoted for the shell only where they must be") {
  CHECK(shell_quote("x=1x3:int64") == "x=1x3:int64");
  CHECK(shell_quote("it's [1]") == R"('it'\''s [1]')");
}

TEST_CASE("timing leaves out the warm-up and the preparation") {
  double now = 0;
  size_t calls = 0;
  const std::vector<double> durations{500, 400, 3, 1, 2, 5, 4};
  const TimedCall timed{[&] { now += 77; }, [&] { now += durations.at(calls++); }};
  const Latency latency = measure_latency(timed, {2, 5}, 0, [&] { return now; });
  CHECK(latency.median_ms == 3);
  CHECK(latency.min_ms == 1);
  CHECK(latency.p90_ms == doctest::Approx(4.6));
}

TEST_CASE("calls take turns, each goes first in turn, and no round starts after the deadline") {
  double now = 0;
  std::string order;
  const auto timed = [&](char name) {
    return TimedCall{nullptr, [&, name] {
                       order += name;
                       ++now;
                     }};
  };
  const Schedule schedule{.warmup_calls = 1, .rounds = 5, .calls = 10, .deadline_ms = 12};
  const std::vector<Samples> samples = time_interleaved({timed('a'), timed('b')}, schedule, [&] { return now; });
  CHECK(order == "abaabbbbaaaabb");
  CHECK(samples[1].round_medians_ms == std::vector<double>{1, 1, 1});
}

TEST_CASE("timing keeps to its budget, but takes three calls") {
  for (const auto& [duration, iterations] : {std::pair{10.0, 100}, {5000.0, 3}, {0.001, 1000}}) {
    double now = 0;
    const TimedCall timed{nullptr, [&now, step = duration] { now += step; }};
    CHECK(measure_latency(timed, {}, 1000, [&] { return now; }).iterations == iterations);
  }
}

}  // namespace
}  // namespace mpsrun
