#include "jobs/jobs.h"
#include "jobs/opening.h"
#include "jobs/plain_recipe.h"
#include "jobs/repair.h"
#include "jobs/speed.h"
#include "protocol/text.h"

namespace mpsrun {
namespace {

void save_outputs(const std::string& path, const Leaves& outputs, Report& report) {
  std::vector<NamedTensor> tensors;
  std::vector<std::string> left_out;
  for (const auto& [name, value] : outputs) {
    if (value.isTensor()) {
      tensors.push_back({name, value.toTensor()});
    } else {
      left_out.push_back(name);
    }
  }
  write_tensors(path, tensors, report.findings);
  report.saved = path;
  if (!left_out.empty())
    report.findings.push_back(
        {"output_not_saved", Severity::Note, concat(path, " holds only tensors, so not ", list_some(left_out))});
}

}  // namespace

void run_model(const Job& job, Progress& progress) {
  Report& report = progress.report;
  if (!job.output.empty()) {
    require_output_format(job.output);
    require_separate_output(job);
  }
  const auto expected = job.expect.empty() ? std::nullopt : std::optional(read_tensors(job.expect));
  const std::unique_ptr<Device> device = open_reported_device(job.device, job, progress);
  Subject subject(job, progress);
  const Call call = bind_and_run_reference(subject, progress);
  if (job.reference_only) return;

  const Program tuned = prepare_program(subject, call.inputs, *device, progress);
  const auto deployment = deploy_and_compare(subject, call, tuned, *device, progress);
  Comparison comparison = report.comparison.value_or(Comparison());
  if (expected) compare_with_expected(job, *expected, *deployment, comparison);
  report.comparison = comparison;
  if (job.strict) {
    progress.enter(Stage::Device);
    if (const auto failure = try_plain_recipe(subject, call.inputs, *device, report.findings))
      throw strict_failure(*failure, *device);
  }
  if (!job.output.empty()) {
    progress.enter(Stage::Write);
    save_outputs(job.output, deployment->outputs(), report);
  }
  if (!job.once) time_both(job, tuned, call.inputs, *deployment, progress);
  require_match(comparison, job);
}

}  // namespace mpsrun
