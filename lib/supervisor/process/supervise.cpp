#include "process/supervise.h"

#include <algorithm>
#include <cmath>

#include "base/clock.h"
#include "base/file.h"
#include "base/text.h"
#include "base/whole_file.h"
#include "base/wording.h"
#include "process/answer_output.h"
#include "process/assertions.h"
#include "process/stop_signals.h"
#include "protocol/answer_files.h"

namespace mpsrun {
namespace {

// The same call, as far as the CPU reference and no further.
Job reference_run(Job job) {
  job.reference_only = true;
  job.once = false;
  job.device = "cpu";
  return job;
}

// What a worker cannot undo once it has done it.
std::string needs_of(const Job& job) {
  return concat(job.device, '\n', job.macos, '\n', job.threads.value_or(0), '\n', job.allow_file_access, '\n',
                job.libraries.empty() ? "" : job.directory, '\n', join(job.libraries, "\n"));
}

// A device that has failed may stay in a bad state.
bool leaves_worker_healthy(ExitCode code) {
  return code != ExitCode::FailsOnDevice && code != ExitCode::DeviceUnusable && code != ExitCode::InternalFault;
}

void keep_unfinished_answer(const AnswerPiece& so_far, Report& report) {
  if (report.answer || (so_far.token_ids.empty() && so_far.cues.empty())) return;
  report.answer = so_far.as_answer();
  if (report.generation) report.generation->new_tokens = std::ssize(so_far.token_ids);
}

// Under --engine auto, and before any text that a second try would repeat.
bool has_failed_on_chosen_mlx(const Job& job, const Report& report) {
  return job.engine.empty() && report.generation && !report.answer && report.engine && report.engine->name == "mlx" &&
         report.exit_code == ExitCode::FailsOnDevice;
}

}  // namespace

LastKnown Supervisor::run_worker(const Job& job, double deadline) {
  const bool shares = std::exchange(needs_, needs_of(job)) == needs_ && worker_;
  WorkerLink& worker = shares && worker_ ? *worker_ : worker_.emplace(job, log_);
  if (shares) worker.start(job);
  worker.stream_to(answer_sink_);
  const WorkerLink::Outcome outcome = worker.finish_job(deadline);
  const auto error = outcome == WorkerLink::Outcome::Done ? std::nullopt : std::optional(worker.stop(outcome));
  LastKnown last = worker.last();
  streamed_.append(worker.generated());
  keep_unfinished_answer(worker.generated(), last.report);
  if (error && last.stage != Stage::Done) last.report.fail(*error);
  if (error || !leaves_worker_healthy(last.report.exit_code)) worker_.reset();
  return last;
}

Report Supervisor::perform(const Job& job) {
  Job for_worker = job;
  if (is_text_output(job.output)) {
    if (job.output != "-") require_writable(std::filesystem::path(job.directory) / job.output);
    for_worker.output.clear();
    for_worker.answer.needs_cues = is_named_like_subtitles(job.output);
    for_worker.answer.needs_text = true;
  }
  streamed_ = {};
  Report report = perform_in_workers(for_worker);
  save_answer(job, answer_sink_, streamed_, report);
  check_assertions(job.assertions, report);
  return report;
}

Report Supervisor::perform_in_workers(const Job& job) {
  const double deadline = now_seconds() + job.timeout_seconds.value_or(HUGE_VAL);
  const std::filesystem::path model = std::filesystem::path(job.directory) / job.model;
  const std::string stamp = file_stamp(model);
  LastKnown last = run_worker(job, deadline);
  // The worker maps the file, so a change to it can end in any failure, and a cut in a bus error.
  if (last.report.error && !job.model.empty() && received_stop_signal() == 0 && file_stamp(model) != stamp) {
    last.report.fail(changed_in_use(job.model));
    return last.report;
  }
  const bool died_planning = last.stage == Stage::Plan && last.report.exit_code == ExitCode::FailsOnDevice;
  if (const std::optional<Problem> ending = died_planning ? last.report.error : std::nullopt) {
    Job unplanned = job;
    unplanned.without_plans = true;
    last = run_worker(unplanned, deadline);
    last.report.findings.push_back(plan_abandoned(*ending));
  }
  if (const std::optional<Problem> ending =
          has_failed_on_chosen_mlx(job, last.report) ? last.report.error : std::nullopt) {
    Job on_libtorch = job;
    on_libtorch.engine = "libtorch";
    last = run_worker(on_libtorch, deadline);
    last.report.findings.push_back(engine_changed(*ending, Severity::Warning));
  }
  auto& [stage, report, where] = last;
  // The CPU would take minutes to tell nothing new.
  if (has_kind(report.findings, FindingKind::TooLarge)) return report;

  // --once and a generation start without a CPU reference, so it takes a second worker to learn whose fault a failure
  // is.
  const bool unattributed = report.exit_code == ExitCode::FailsOnDevice ||
                            (report.exit_code == ExitCode::InternalFault && stage == Stage::Adapt);
  if ((job.once || report.generation) && unattributed) {
    const Report on_cpu = run_worker(reference_run(job), deadline).report;
    if (on_cpu.error) report.fail(Error(on_cpu.exit_code, *on_cpu.error));
  }
  if (report.error && (report.exit_code == ExitCode::FailsOnCpu || report.exit_code == ExitCode::FailsOnDevice)) {
    report.error->fails_on_cpu = report.exit_code == ExitCode::FailsOnCpu;
  }
  return report;
}

Report report_of_many(std::vector<Report> items, const std::function<bool(const Report&)>& failed,
                      const std::string& noun) {
  std::vector<std::string> names;
  for (const Report& item : items) {
    if (failed(item)) names.push_back(item.name);
  }
  Report report;
  if (!names.empty()) {
    report.fail(Error(std::ranges::find_if(items, failed)->exit_code,
                      concat(names.size(), " of ", count_of(items.size(), noun), " failed: ", list_some(names))));
  }
  if (received_stop_signal() != 0) report.fail(explain_signal({.stage = Stage::Done}, received_stop_signal()));
  report.items = std::move(items);
  return report;
}

}  // namespace mpsrun
