#include "batch/dispatch.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <map>

#include "base/clock.h"
#include "base/text.h"
#include "base/whole_file.h"
#include "base/wording.h"
#include "batch/job_files.h"
#include "batch/long_texts.h"
#include "batch/progress_bar.h"
#include "batch/results.h"
#include "batch/sources.h"
#include "process/stop_signals.h"
#include "protocol/codec.h"

namespace mpsrun {
namespace {

using Outcome = WorkerLink::Outcome;

// The items that have shaped a carried state, kept on disk for a worker that must rebuild it.
class History {
 public:
  History() {
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
    if (!file) throw cannot_write("a temporary file", errno);
    log_ = Channel(Descriptor(dup(fileno(file.get()))));
  }

  void add(Item item) {
    item.rebuilds_state = true;
    if (!log_.send(encode(Order{.item = item}))) throw cannot_write("a temporary file", errno);
  }

  void resend_to(WorkerLink& worker) {
    lseek(log_.number(), 0, SEEK_SET);
    while (const auto message = log_.receive()) worker.send(decode_order(*message));
  }

 private:
  Channel log_;
};

Job reading_copy(Job job, const JobFiles& files) {
  job.model_copy = files.model_copy();
  return job;
}

// Keeps a window of items under way, and writes their lines in order. An item leaves `pending_` only with its line, so
// a worker's death loses nothing. `replace_worker` says why deaths cannot go on for ever.
class Dispatcher {
 public:
  Dispatcher(const Job& job, const BatchRequest& request, const LogSink& log)
      : files_(job),
        job_(reading_copy(job, files_)),
        request_(request),
        log_(log),
        guard_(request, job),
        results_(request, job_),
        sources_(request, job, guard_) {
    if (job.batch.carry_state) history_.emplace();
    const bool countable = std::ranges::none_of(request.sources, is_stream);
    const bool looks_ahead = results_.is_resumed() || guard_.has_files_at_stake() || request.shows_progress;
    const auto total = countable && looks_ahead ? std::optional(check_and_count_items()) : std::nullopt;
    if (request.shows_progress) bar_.emplace(total);
    if (job.batch.output_dir.empty()) return;
    make_folder(job.batch.output_dir);
    remove_unfinished_files_in(job.batch.output_dir);
  }

  Report run() {
    const double start = now_seconds();
    std::optional<Error> failure;
    try {
      dispatch();
    } catch (const Error& error) {
      failure = error;
      if (worker_) worker_->stop(Outcome::Signalled);
    }
    bar_.reset();
    Report report = worker_ ? worker_->last().report : Report();
    add_new(report.findings, findings_);
    if (failure) report.fail(*failure);
    results_.summarize(report);
    if (report.batch) report.batch->seconds = now_seconds() - start;
    return reader_left_ ? Report() : report;
  }

 private:
  // How a new worker gets the items that the last one left unanswered.
  enum class Resending : uint8_t { Together, OneAtATime };

  struct Pending {
    Item item;
    std::string input{};  // Its fingerprint, where results can be resumed.
    std::optional<ItemResult> answer{};
  };

  // Before any line is added, so that a refusal leaves the results as they were.
  int64_t check_and_count_items() {
    Sources sources(request_, job_, guard_);
    int64_t count = 0;
    for (; const auto item = sources.next(); ++count) {
      guard_.writes_outputs_of(*item);
      results_.preview(*item, results_.needs_input_of(*item) ? sources.fingerprint_of(*item) : "");
    }
    results_.end_preview();
    return count;
  }

  void dispatch() {
    WorkerLink* worker = &start_worker();
    for (bool ending = false; !reader_left_;) {
      send_more(*worker);
      if (!ending && !is_retiring_ && pending_.empty() && !ahead_ && sources_.ended()) {
        worker->send({});
        ending = true;
      }
      const bool waits_for_pipe = pending_.empty() && !ending && !is_retiring_ && worker->takes_items();
      // The limit starts here, so that time spent waiting for a slow reader of the lines is no item's.
      const double limit = waits_for_pipe ? HUGE_VAL : job_.timeout_seconds.value_or(HUGE_VAL);
      const Outcome outcome = worker->listen(now_seconds() + limit, has_room() && !ahead_ ? sources_.awaited() : -1);
      collect(*worker);
      // After the last answer, a worker that dies or hangs takes nothing with it.
      const bool lost = outcome == Outcome::Died || outcome == Outcome::OutOfTime;
      if (outcome == Outcome::Done && is_retiring_ && !worker->last().report.error) {
        worker = &renew_worker(*worker);
        continue;
      }
      if (outcome == Outcome::Done || (ending && lost && worker->takes_items())) break;
      if (outcome != Outcome::Heard) worker = &replace_worker(*worker, outcome);
    }
    if (reader_left_ || worker->last().report.error) return;
    if (sources_.met() == 0 && std::ranges::none_of(request_.sources, is_stream))
      throw Error(ExitCode::BadInput, "there are no items in " + list_some(request_.sources));
    results_.complete();
  }

  WorkerLink& start_worker() {
    files_.require_unchanged();
    is_retiring_ = false;
    // The last worker, or the last run, has found the device wrong.
    if (results_.has_mismatch()) job_.batch.check_every = 1;
    WorkerLink& worker = worker_.emplace(job_, log_);
    tables_sent_ = 0;
    send_first_tables(worker);
    if (history_) history_->resend_to(worker);
    return worker;
  }

  // The old one has answered all that it was sent.
  WorkerLink& renew_worker(const WorkerLink& retired) {
    add_new(findings_, retired.last().report.findings);
    add_once(findings_, {.kind = FindingKind::WorkerRenewed,
                         .message = "a new worker took over, since the memory of the last had grown past its limit",
                         .hint = "--limit memory-growth=N moves that limit."});
    return start_worker();
  }

  void send_first_tables(WorkerLink& worker) {
    while (tables_sent_ < sources_.first_tables().size())
      worker.send({.item = sources_.first_tables()[tables_sent_++]});
  }

  // A plan and a group only save time, so they are given up if they kill workers. Once may be chance, as when
  // another program takes the memory.
  void give_up_speed_after(Stage stage, const Error& error) {
    if (stage == Stage::Plan) {
      job_.without_plans = true;
      findings_.push_back(plan_abandoned(error.problem()));
    } else if (++unexplained_deaths_ == 2) {
      job_.without_plans = true;
      job_.batch.size = 1;
      findings_.push_back({FindingKind::ItemsRunAlone, Severity::Warning,
                           "items run one at a time and without a plan, since workers died that no item alone kills: " +
                               error.problem().message,
                           error.problem().where});
    }
  }

  // Any item under way may be to blame. They become suspects, and run one at a time until one does it again. That one
  // gets an error line and clears the others. So each death settles an item, or is followed by a run of suspects that
  // settles them all, and the batch ends.
  WorkerLink& replace_worker(WorkerLink& worker, Outcome outcome) {
    const Error error = worker.stop(outcome);
    collect(worker);
    if (received_stop_signal() != 0 || !worker.takes_items()) throw Error(error);
    add_new(findings_, worker.last().report.findings);
    const Stage stage = worker.last().stage;
    const bool has_culprit = running_alone_ && pending_.contains(*running_alone_);
    if (has_culprit) {
      unexplained_deaths_ = std::max(unexplained_deaths_ - 1, 0);
      accept(failed_result(pending_.at(*running_alone_).item, error));
    } else {
      give_up_speed_after(stage, error);
    }
    const bool is_explained = has_culprit || stage == Stage::Plan;
    resending_ = is_explained ? Resending::Together : Resending::OneAtATime;
    running_alone_.reset();
    to_resend_.clear();
    for (auto& [index, pending] : pending_) {
      // Later answers came from a state that is gone.
      if (history_) pending.answer.reset();
      if (!pending.answer) to_resend_.push_back(index);
    }
    return start_worker();
  }

  bool has_room() const {
    return !running_alone_ && !is_retiring_ && std::ssize(pending_) < items_under_way(job_.batch.size);
  }

  void resend(WorkerLink& worker) {
    for (; !to_resend_.empty() && !running_alone_; to_resend_.pop_front()) {
      Item item = pending_.at(to_resend_.front()).item;
      item.more_follows = false;
      item.suspect = resending_ == Resending::OneAtATime;
      if (item.suspect) running_alone_ = item.index;
      worker.send({.item = item});
    }
  }

  std::optional<Pending> next_unanswered() {
    while (auto item = sources_.next()) {
      std::string input = results_.needs_input_of(*item) ? sources_.fingerprint_of(*item) : "";
      const std::optional<ExitCode> earlier = results_.take_line_of(*item, input);
      if (earlier && !(history_ && shaped_state(*earlier))) continue;
      if (!earlier && input.empty() && !request_.results.empty()) input = sources_.fingerprint_of(*item);
      item->rebuilds_state = earlier.has_value();
      const bool may_replace = request_.overwrite || results_.own_outputs().has_files_of(*item);
      item->keeps_files = guard_.writes_outputs_of(*item) && !may_replace;
      item->keeps_answer = guard_.had_answer_of(*item) && !may_replace;
      if (!item->keeps_files && !item->keeps_answer) results_.own_outputs().claim(*item);
      long_texts_.put_aside(*item);
      return Pending{std::move(*item), input};
    }
    return std::nullopt;
  }

  static bool shaped_state(ExitCode code) { return code == ExitCode::Success || code == ExitCode::Mismatch; }

  void send_more(WorkerLink& worker) {
    resend(worker);
    while (has_room() && (ahead_ || (ahead_ = next_unanswered()))) {
      Pending next = std::exchange(ahead_, next_unanswered()).value_or(Pending());
      Item& item = next.item;
      item.more_follows = ahead_.has_value();
      send_first_tables(worker);
      if (item.rebuilds_state && history_) {
        history_->add(item);
      } else {
        item.index = next_index_++;
        pending_[item.index] = next;
      }
      worker.send({.item = item});
    }
  }

  void collect(WorkerLink& worker) {
    bool has_grown = false;
    for (const ItemResult& answer : worker.take_results()) {
      has_grown = has_grown || answer.worker_has_grown;
      accept(answer);
    }
    const bool has_more_to_send = ahead_ || !sources_.ended();
    if (!has_grown || !has_more_to_send || is_retiring_ || !to_resend_.empty()) return;
    is_retiring_ = true;
    worker.send({});
  }

  void accept(const ItemResult& answer) {
    pending_.at(answer.index).answer = answer;
    if (running_alone_ == answer.index) running_alone_.reset();
    while (!pending_.empty() && !reader_left_) {
      const auto& [item, input, first] = pending_.begin()->second;
      if (!first) break;
      reader_left_ = !results_.add(item, input, *first);
      if (history_ && shaped_state(first->code)) history_->add(item);
      if (!history_) LongTexts::forget(item);
      pending_.erase(pending_.begin());
    }
    if (bar_) bar_->show(results_.summary());
  }

  JobFiles files_;
  Job job_;
  const BatchRequest& request_;
  const LogSink& log_;
  BatchGuard guard_;
  Results results_;
  Sources sources_;
  std::optional<History> history_;
  std::optional<ProgressBar> bar_;
  std::optional<WorkerLink> worker_;
  LongTexts long_texts_;
  std::optional<Pending> ahead_;
  std::map<int64_t, Pending> pending_;  // Sent, and not yet written.
  Findings findings_;                   // Of workers that have died, and about their deaths.
  int unexplained_deaths_ = 0;
  size_t tables_sent_ = 0;
  int64_t next_index_ = 0;
  std::deque<int64_t> to_resend_;
  Resending resending_ = Resending::Together;
  std::optional<int64_t> running_alone_;  // The suspect that the worker has now.
  bool is_retiring_ = false;              // The worker has been told to end after the items that it has.
  bool reader_left_ = false;
};

}  // namespace

Report supervise_batch(const Job& job, const BatchRequest& request, const LogSink& log) {
  return Dispatcher(job, request, log).run();
}

}  // namespace mpsrun
