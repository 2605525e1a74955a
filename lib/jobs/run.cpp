#include "base/text.h"
#include "base/whole_file.h"
#include "jobs/expectation.h"
#include "jobs/jobs.h"
#include "jobs/opening.h"
#include "jobs/plain_recipe.h"
#include "jobs/presenting.h"
#include "jobs/repair.h"
#include "jobs/speed.h"

namespace mpsrun {
namespace {

void add_ranks(const Ranking& ranking, const Leaves& outputs, std::vector<ValueInfo>& described) {
  const auto ranked = ranking.rank(outputs);
  for (size_t i = 0; i < ranked.size(); ++i) described[i].top = ranked[i];
}

void save(const std::string& path, const Leaves& outputs, const MediaOutput& media, Progress& progress) {
  if (path.empty()) return;
  progress.enter(Stage::Write);
  write_outputs(path, outputs, media, progress.report.findings);
  progress.report.saved = path;
}

void add_expectation(const Expected& expected, const Job& job, const Deployment& deployment, const MediaOutput& media,
                     Comparison& comparison) {
  const Criteria criteria = criteria_for(job, deployment);
  std::ranges::copy(compare_with_expected(deployment.outputs(), expected, media, criteria),
                    std::back_inserter(comparison.outputs));
  comparison.precision = criteria.precision.name;
  comparison.status = overall_status(comparison.outputs);
}

}  // namespace

void run_model(const Job& job, Progress& progress) {
  Report& report = progress.report;
  const std::string recorded = job.update ? job.expect : "";
  for (const std::string& path : {job.output, recorded}) {
    if (path.empty()) continue;
    output_format_of(path);
    if (path == recorded) make_folder(std::filesystem::absolute(path).parent_path());
    require_writable_apart(path, {job.model});
  }
  const auto expected = job.expect.empty() || job.update ? std::nullopt : std::optional(read_expected(job.expect));
  const std::unique_ptr<Device> device = open_reported_device(job.device, job, progress);
  Subject subject(job, progress);
  const Ranking ranking = ranking_of(subject);
  const Call call = bind_and_run_reference(subject, progress);
  if (job.reference_only) return;

  const Program tuned = prepare_program(subject, call.inputs, *device, progress);
  const auto deployment = deploy_and_compare(subject, call, tuned, *device, progress);
  Comparison comparison = report.comparison.value_or(Comparison());
  if (report.outputs) add_ranks(ranking, deployment->outputs(), *report.outputs);
  const MediaOutput media = with_rate_of(report.inputs.value_or(std::vector<ValueInfo>()), media_output(subject));
  if (expected) add_expectation(*expected, job, *deployment, media, comparison);
  report.comparison = comparison;
  if (job.strict) {
    progress.enter(Stage::Device);
    if (const auto failure = try_plain_recipe(subject, call.inputs, *device, report.findings))
      throw strict_failure(*failure, *device);
  }
  save(job.output, deployment->outputs(), media, progress);
  if (comparison.status != Status::Mismatch) save(recorded, deployment->outputs(), media, progress);
  if (job.update && recorded.empty())
    report.findings.push_back(
        {"nothing_recorded", Severity::Note, "--update records only the cases that name a file in \"expect\""});
  if (!job.once && !job.untimed) {
    if (comparison.status != Status::Mismatch) report.optimization = add_plan(job, *deployment, call, progress);
    time_both(job, tuned, call, *deployment, progress);
  }
  require_match(comparison, job);
}

}  // namespace mpsrun
