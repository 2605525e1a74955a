#include "supervise/supervise.h"

#include <cmath>

#include "protocol/text.h"
#include "supervise/stop_signals.h"

namespace mpsrun {
namespace {

LastKnown run_worker(const Job& job, double deadline, const LogSink& log) {
  Session session(job, log);
  const Session::Outcome outcome = session.finish_job(deadline);
  if (outcome == Session::Outcome::Done) return session.last();
  const Error error = session.stop(outcome);
  LastKnown last = session.last();
  if (last.stage != Stage::Done) last.report.fail(error);
  return last;
}

// The same call, as far as the CPU reference and no further.
Job reference_run(Job job) {
  job.reference_only = true;
  job.once = false;
  job.device = "cpu";
  return job;
}

}  // namespace

Report supervise(const Job& job, const LogSink& log) {
  const double deadline = now_seconds() + job.timeout_seconds.value_or(HUGE_VAL);
  auto [stage, report, where] = run_worker(job, deadline, log);

  // --once has no CPU reference, so it takes a second worker to learn whose fault a failure is.
  const bool unattributed = report.exit_code == ExitCode::FailsOnDevice ||
                            (report.exit_code == ExitCode::InternalFault && stage == Stage::Adapt);
  if (job.once && unattributed) {
    const Report on_cpu = run_worker(reference_run(job), deadline, log).report;
    if (on_cpu.error) report.fail(Error(on_cpu.exit_code, *on_cpu.error));
  }
  if (report.error && (report.exit_code == ExitCode::FailsOnCpu || report.exit_code == ExitCode::FailsOnDevice)) {
    report.error->fails_on_cpu = report.exit_code == ExitCode::FailsOnCpu;
  }
  return report;
}

Report supervise_each(Job job, const std::vector<std::string>& models, const LogSink& log,
                      const std::function<void(const Report&)>& finished) {
  std::vector<Report> items;
  std::vector<std::string> failed;
  ExitCode code = ExitCode::Success;
  for (const std::string& model : models) {
    job.model = model;
    Report& item = items.emplace_back(supervise(job, log));
    item.name = model;
    finished(item);
    if (item.error) failed.push_back(model);
    if (code == ExitCode::Success) code = item.exit_code;
    if (received_stop_signal() != 0) break;
  }
  Report report;
  report.items = items;
  if (!failed.empty())
    report.fail(
        Error(code, concat(failed.size(), " of ", count_of(models.size(), "model"), " failed: ", list_some(failed))));
  if (received_stop_signal() != 0) report.fail(explain_signal({.stage = Stage::Done}, received_stop_signal()));
  return report;
}

}  // namespace mpsrun
