#include "process/worker_link.h"

#include <algorithm>

#include "base/clock.h"
#include "base/waiting.h"
#include "base/whole_file.h"
#include "process/stop_signals.h"
#include "protocol/codec.h"

namespace mpsrun {
namespace {

// How long a worker that was asked to stop gets to say where it is.
constexpr double grace_seconds = 0.5;

void remove_unfinished_files(const Job& job) {
  for (const std::string& file : {job.output, job.update ? job.expect : "", job.bench.trace}) {
    if (!file.empty()) remove_unfinished_files_beside(std::filesystem::path(job.directory) / file);
  }
  for (const std::string& folder : {job.repro, job.batch.output_dir}) {
    if (!folder.empty()) remove_unfinished_files_in(folder);
  }
}

}  // namespace

WorkerLink::WorkerLink(const Job& job, LogSink log)
    : log_(std::move(log)), signals_(stop_signal_descriptor()), worker_(job) {
  log_("started a worker");
  start(job);
}

void WorkerLink::start(const Job& job) {
  job_ = job;
  last_ = {};
  generated_ = {};
  send({job});
}

void WorkerLink::send(const Order& order) { worker_.channel().send(encode(order)); }

void WorkerLink::absorb(Event event) {
  if (event.report) last_.report = std::move(*event.report);
  if (event.answer) answers_.push_back(std::move(*event.answer));
  if (event.piece) {
    generated_.append(*event.piece);
    if (answer_sink_) answer_sink_(*event.piece);
  }
  if (!event.where.empty()) last_.where = event.where;
  if (!event.log.empty()) log_(event.log);
  if (event.stage) {
    last_.stage = *event.stage;
    takes_items_ = takes_items_ || last_.stage == Stage::Items;
    log_(describe_stage(last_));
  }
}

WorkerLink::Outcome WorkerLink::poll_once(double deadline, int signals, int other) {
  Channel& channel = worker_.channel();
  std::vector<bool> ready;
  while (std::ranges::count(ready, true) == 0) {
    const double seconds_left = deadline - now_seconds();
    if (seconds_left <= 0) return Outcome::OutOfTime;
    ready = wait_for_input({channel.number(), signals, other}, seconds_left);
  }
  if (ready[1]) return Outcome::Signalled;
  if (ready[0] && !channel.read_more()) return Outcome::Died;
  while (const auto message = channel.take_message()) absorb(decode_event(*message));
  return last_.stage == Stage::Done ? Outcome::Done : Outcome::Heard;
}

WorkerLink::Outcome WorkerLink::listen(double deadline, int other) { return poll_once(deadline, signals_, other); }

WorkerLink::Outcome WorkerLink::finish_job(double deadline) {
  Outcome outcome = Outcome::Heard;
  while (outcome == Outcome::Heard) outcome = listen(deadline);
  return outcome;
}

Error WorkerLink::stop(Outcome outcome) {
  if (outcome != Outcome::Died) {
    worker_.ask_to_stop();
    const double deadline = now_seconds() + grace_seconds;
    while (poll_once(deadline, -1, -1) == Outcome::Heard) {
    }
  }
  const int status = worker_.finish();
  remove_unfinished_files(job_);
  if (received_stop_signal() != 0) return explain_signal(last_, received_stop_signal());
  if (outcome == Outcome::OutOfTime) return explain_timeout(last_, job_.timeout_seconds.value_or(0));
  return explain_crash(last_, status);
}

}  // namespace mpsrun
