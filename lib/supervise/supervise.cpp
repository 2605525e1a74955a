#include "supervise/supervise.h"

#include <poll.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>

#include "protocol/codec.h"
#include "protocol/text.h"
#include "protocol/whole_file.h"
#include "supervise/ending.h"
#include "supervise/stop_signals.h"
#include "supervise/worker_process.h"

namespace mpsrun {
namespace {

// How long a worker that was asked to stop gets to say where it is.
constexpr double grace_seconds = 0.5;

double now_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

enum class Outcome : uint8_t { Ended, Signalled, OutOfTime };

void absorb(Event event, LastKnown& last, const LogSink& log) {
  if (event.report) last.report = std::move(*event.report);
  if (!event.where.empty()) last.where = event.where;
  if (!event.log.empty()) log(event.log);
  if (event.stage) {
    last.stage = *event.stage;
    log(describe_stage(last));
  }
}

// Reads events until the worker is done or gone, the deadline passes, or `signals` (-1 for none) is readable.
Outcome listen(Channel& channel, int signals, double deadline, LastKnown& last, const LogSink& log) {
  while (last.stage != Stage::Done) {
    const double seconds_left = deadline - now_seconds();
    if (seconds_left <= 0) return Outcome::OutOfTime;
    std::array<pollfd, 2> sources{pollfd{channel.number(), POLLIN, 0}, pollfd{signals, POLLIN, 0}};
    poll(sources.data(), sources.size(), static_cast<int>(std::ceil(std::min(seconds_left, 3600.0) * 1000)));
    if (sources[1].revents != 0) return Outcome::Signalled;
    if (sources[0].revents == 0) continue;
    if (!channel.read_more()) break;
    while (const auto message = channel.take_message()) absorb(decode_event(*message), last, log);
  }
  return Outcome::Ended;
}

LastKnown run_worker(const Job& job, double deadline, const LogSink& log) {
  const int signals = stop_signal_descriptor();
  LastKnown last;
  WorkerProcess worker(job);
  const Outcome outcome = listen(worker.channel(), signals, deadline, last, log);
  if (outcome != Outcome::Ended) {
    worker.ask_to_stop();
    listen(worker.channel(), -1, now_seconds() + grace_seconds, last, log);
  }
  const int status = worker.finish();
  if (last.stage == Stage::Done) return last;

  if (!job.output.empty()) remove_unfinished_file(job.output, worker.id());
  if (!job.repro.empty()) remove_unfinished_file(std::filesystem::path(job.repro) / "model.pt", worker.id());
  if (received_stop_signal() != 0) {
    last.report.fail(explain_signal(last, received_stop_signal()));
  } else if (outcome == Outcome::OutOfTime) {
    last.report.fail(explain_timeout(last, job.timeout_seconds.value_or(0)));
  } else {
    last.report.fail(explain_crash(last, status));
  }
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
