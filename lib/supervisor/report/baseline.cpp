#include "report/baseline.h"

#include <algorithm>

#include "base/file.h"
#include "base/text.h"
#include "base/wording.h"
#include "protocol/codec.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

bool is_reference(const BenchCase& result) { return device_label(result.device, result.engine) == "cpu"; }

// A report of `run` has one timing, and no rounds.
std::vector<BenchCase> cases_of(const Report& report) {
  if (report.bench) return report.bench->cases;
  if (!report.timings || !report.timings->device || !report.device) return {};
  BenchCase only{.device = report.device->type,
                 .dtype = "",
                 .engine = report.engine ? report.engine->name : "",
                 .latency = report.timings->device};
  if (report.generation) only.prompt_tokens = report.generation->prompt_tokens;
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
      report.findings.push_back({FindingKind::BaselineDiffers, Severity::Warning,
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
  const bool has_others = std::ranges::any_of(
      report.bench->cases, [](const BenchCase& result) { return result.latency && !is_reference(result); });
  bool compared = false;
  for (BenchCase& result : report.bench->cases) {
    const auto before = std::ranges::find_if(saved, [&](const BenchCase& other) {
      return device_label(other.device, other.engine) == device_label(result.device, result.engine) &&
             other.batch_size == result.batch_size && other.prompt_tokens == result.prompt_tokens &&
             (other.dtype.empty() || other.dtype == result.dtype);
    });
    if (before == saved.end()) continue;
    const std::optional<Latency>& earlier = before->latency;
    if (!earlier || !result.latency) continue;
    const double factor = result.latency->median_ms / earlier->median_ms;
    const bool has_rounds = before->round_medians_ms.size() > 1;
    const Ratio ratio =
        has_rounds ? unpaired_ratio(factor, result.round_medians_ms, before->round_medians_ms) : Ratio{factor};
    const bool is_beyond_noise = has_rounds ? ratio.low > 1 : quantile(result.round_medians_ms, 0) > earlier->p90_ms;
    result.time_over_baseline = ratio;
    if (has_others && is_reference(result)) continue;
    compared = true;
    if (report.error || !is_beyond_noise || ratio.value <= 1 + most_percent / 100) continue;
    report.fail(Error(ExitCode::TooSlow,
                      concat(describe_case(result), " takes ", format_number(ratio.value),
                             " times as long as in the baseline", describe_interval(ratio)),
                      concat("--max-slowdown allows ", most_percent, "%.")));
  }
  if (!compared && !report.error)
    report.fail(Error(ExitCode::BadInput, "the baseline has no case with the same device, engine, dtype and size"));
}

}  // namespace mpsrun
