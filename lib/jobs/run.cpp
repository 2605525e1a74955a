#include "jobs/jobs.h"
#include "jobs/plain_recipe.h"
#include "jobs/speed.h"
#include "jobs/verdict.h"
#include "measure/compare.h"
#include "measure/timing.h"
#include "protocol/text.h"
#include "protocol/whole_file.h"

namespace mpsrun {
namespace {

void check_output_path(const Job& job) {
  require_output_format(job.output);
  std::error_code absent;
  if (std::filesystem::equivalent(job.output, job.model, absent))
    throw Error(ExitCode::BadInput, "-o would overwrite the model");
  require_writable(job.output);
}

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
  if (!job.output.empty()) check_output_path(job);
  const auto expected = job.expect.empty() ? std::nullopt : std::optional(read_tensors(job.expect));

  progress.enter(Stage::Probe);
  const std::unique_ptr<Device> device = open_device(job.device, report.findings);
  report.device = device->info();

  progress.enter(Stage::Load);
  const double load_start = steady_milliseconds();
  Subject subject(job, progress);
  progress.timings().load_ms = steady_milliseconds() - load_start;

  const Call call = bind_and_run_reference(subject, progress);
  if (job.reference_only) return;

  const Program tuned = prepare_program(subject, call.inputs, *device, progress);
  const Deployment deployment(subject, tuned, call.inputs, *device, progress);
  report.outputs.emplace();
  for (const Leaf& leaf : deployment.outputs()) report.outputs->push_back(describe_contents(leaf));
  if (job.strict) {
    progress.enter(Stage::Device);
    require_plain_recipe(subject, call.inputs, *device, report.findings);
  }

  progress.enter(Stage::Compare);
  require_known_outputs(job.comparison, deployment.outputs());
  Comparison comparison = compare_with_cpu(subject, call, tuned, deployment, progress);
  if (expected) compare_with_expected(job, *expected, deployment, comparison);
  report.comparison = comparison;

  if (!job.output.empty()) {
    progress.enter(Stage::Write);
    save_outputs(job.output, deployment.outputs(), report);
  }
  if (!job.once) time_both(job, tuned, call.inputs, deployment, progress);
  require_match(comparison, job);
}

}  // namespace mpsrun
