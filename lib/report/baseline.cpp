#include "report/baseline.h"

#include <algorithm>

#include "base/file.h"
#include "base/text.h"
#include "base/wording.h"
#include "protocol/codec.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

// `run` has one timing of each side, whose percentiles stand in for rounds.
std::vector<BenchCase> cases_of(const Report& report) {
  if (report.bench) return report.bench->cases;
  if (!report.timings || !report.timings->device || !report.device) return {};
  const Latency& latency = *report.timings->device;
  BenchCase only{
      .device = report.device->type,
      .dtype = "",
      .latency = latency,
      .round_medians_ms = {latency.p10_ms, latency.median_ms, latency.median_ms, latency.median_ms, latency.p90_ms}};
  for (const ValueInfo& input : report.inputs.value_or(std::vector<ValueInfo>())) {
    if (!input.shape || input.shape->empty()) continue;
    only.batch_size = input.shape->front();
    break;
  }
  return {only};
}

void warn_of_differences(Report& report, const Report& baseline) {
  const auto compare = [&](const char* what, const std::string& before, const std::string& now) {
    if (before != now)
      report.findings.push_back({"baseline_differs", Severity::Warning,
                                 concat("the baseline has another ", what, ": ", before, ", not ", now)});
  };
  const auto shapes = [](const Report& of) {
    std::vector<std::string> texts;
    for (const ValueInfo& input : of.inputs.value_or(std::vector<ValueInfo>()))
      texts.push_back(input.shape ? format_shape(*input.shape) : input.type);
    return join(texts);
  };
  compare("libtorch", baseline.libtorch, report.libtorch);
  compare("input", shapes(baseline), shapes(report));
  if (report.model && baseline.model) compare("model", baseline.model->hash, report.model->hash);
  if (report.device && baseline.device) compare("device", baseline.device->name, report.device->name);
  if (!report.machine || !baseline.machine) return;
  compare("chip", baseline.machine->chip, report.machine->chip);
  compare("system", baseline.machine->os, report.machine->os);
  compare("number of threads", std::to_string(baseline.machine->threads), std::to_string(report.machine->threads));
}

}  // namespace

Report read_baseline(const std::string& path) {
  const std::string text = read_file(path, ExitCode::BadInput);
  Report baseline = about(path, [&] { return report_from_json(text); });
  if (cases_of(baseline).empty())
    throw Error(ExitCode::BadInput, path + " holds no timings", "Save one with mpsrun bench MODEL --json > FILE.");
  return baseline;
}

void compare_with_baseline(Report& report, const Report& baseline, double most_percent) {
  if (!report.bench) return;
  warn_of_differences(report, baseline);
  const std::vector<BenchCase> saved = cases_of(baseline);
  const bool has_gpu = std::ranges::any_of(
      report.bench->cases, [](const BenchCase& result) { return result.latency && result.device != "cpu"; });
  bool compared = false;
  for (BenchCase& result : report.bench->cases) {
    const auto before = std::ranges::find_if(saved, [&](const BenchCase& other) {
      return other.device == result.device && other.batch_size == result.batch_size &&
             (other.dtype.empty() || other.dtype == result.dtype);
    });
    if (before == saved.end()) continue;
    const std::optional<Latency>& earlier = before->latency;
    if (!earlier || !result.latency) continue;
    const Ratio ratio = unpaired_ratio(result.latency->median_ms / earlier->median_ms, result.round_medians_ms,
                                       before->round_medians_ms);
    result.time_over_baseline = ratio;
    if (has_gpu && result.device == "cpu") continue;
    compared = true;
    if (report.error || ratio.low <= 1 || ratio.value <= 1 + most_percent / 100) continue;
    report.fail(Error(
        ExitCode::TooSlow,
        concat(describe_case(result), " takes ", format_number(ratio.value), " times as long as in the baseline (",
               format_number(ratio.low), " to ", format_number(ratio.high), ')'),
        concat("--max-slowdown allows ", most_percent, "%.")));
  }
  if (!compared && !report.error)
    report.fail(Error(ExitCode::BadInput, "the baseline has no case with the same device, dtype and batch size"));
}

}  // namespace mpsrun
