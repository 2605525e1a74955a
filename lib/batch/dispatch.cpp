#include "batch/dispatch.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>

#include "base/clock.h"
#include "base/text.h"
#include "base/whole_file.h"
#include "base/wording.h"
#include "batch/progress_bar.h"
#include "batch/results.h"
#include "batch/sources.h"
#include "protocol/codec.h"
#include "supervise/stop_signals.h"

namespace mpsrun {
namespace {

using Outcome = Session::Outcome;

// The items that have shaped a carried state, kept on disk for a worker that must rebuild it.
class History {
 public:
  History() {
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::tmpfile(), std::fclose);
    if (!file) throw cannot_write("a temporary file", errno);
    log_ = Channel(Descriptor(dup(fileno(file.get()))));
  }

  void add(Item item) {
    item.replay = true;
    if (!log_.send(encode(Order{.item = item}))) throw cannot_write("a temporary file", errno);
  }

  void replay_to(Session& session) {
    lseek(log_.number(), 0, SEEK_SET);
    while (const auto message = log_.receive()) session.send(decode_order(*message));
  }

 private:
  Channel log_;
};

class Dispatcher {
 public:
  Dispatcher(const Job& job, const BatchRequest& request, const LogSink& log)
      : job_(job), request_(request), log_(log), results_(request, job), sources_(request, job) {
    if (job.batch.carry_state) history_.emplace();
    const bool resumed = results_.summary().items > 0;
    const bool countable = std::ranges::none_of(request.sources, is_stream);
    const auto total =
        countable && (resumed || request.shows_progress) ? std::optional(count_items(resumed)) : std::nullopt;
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
      if (session_) session_->stop(Outcome::Signalled);
    }
    bar_.reset();
    Report report = session_ ? session_->last().report : Report();
    if (failure) report.fail(*failure);
    results_.summarize(report);
    if (report.batch) report.batch->seconds = now_seconds() - start;
    return reader_left_ ? Report() : report;
  }

 private:
  struct Pending {
    Item item;
    std::optional<Answer> answer{};
  };

  int64_t count_items(bool resumed) const {
    Sources sources(request_, job_);
    int64_t count = 0;
    bool known = false;
    for (; const auto item = sources.next(); ++count) known = known || results_.has_earlier(item->id);
    if (resumed && !known) {
      throw Error(ExitCode::BadInput,
                  concat("cannot resume ", request_.results, ": none of its ids is among these items"),
                  "Name the sources as the first command did.");
    }
    return count;
  }

  void dispatch() {
    Session* session = &start_worker();
    for (bool ending = false; !reader_left_;) {
      send_more(*session);
      if (!ending && pending_.empty() && !ahead_ && sources_.ended()) {
        session->send({});
        ending = true;
      }
      const bool waits_for_pipe = pending_.empty() && !ending && session->takes_items();
      const Outcome outcome =
          session->listen(waits_for_pipe ? HUGE_VAL : heard_ + job_.timeout_seconds.value_or(HUGE_VAL),
                          has_room() && !ahead_ ? sources_.awaited() : -1);
      heard_ = now_seconds();
      collect(*session);
      // After the last answer, a worker that dies or hangs takes nothing with it.
      const bool lost = outcome == Outcome::Died || outcome == Outcome::OutOfTime;
      if (outcome == Outcome::Done || (ending && lost && session->takes_items())) break;
      if (outcome != Outcome::Heard) session = &replace_worker(*session, outcome);
    }
    if (reader_left_ || session->last().report.error) return;
    if (sources_.met() == 0 && std::ranges::none_of(request_.sources, is_stream))
      throw Error(ExitCode::BadInput, "there are no items in " + list_some(request_.sources));
    results_.complete();
  }

  Session& start_worker() {
    Session& session = session_.emplace(job_, log_);
    if (history_) history_->replay_to(session);
    heard_ = now_seconds();
    return session;
  }

  // Any item under way may be to blame, so they go one at a time until one does it again.
  Session& replace_worker(Session& session, Outcome outcome) {
    const Error error = session.stop(outcome);
    collect(session);
    if (received_stop_signal() != 0 || !session.takes_items()) throw Error(error);
    const bool blamed = suspect_ && pending_.contains(*suspect_);
    if (blamed) accept(failed_answer(pending_.at(*suspect_).item, error));
    suspects_end_ = blamed ? 0 : next_index_;
    suspect_.reset();
    resend_from_ = pending_.empty() ? next_index_ : pending_.begin()->first;
    // Later answers came from a state that is gone.
    for (auto& entry : pending_) {
      if (history_) entry.second.answer.reset();
    }
    return start_worker();
  }

  bool has_room() const {
    const auto window = 64 + 8 * static_cast<size_t>(job_.batch.size);
    return !suspect_ && pending_.size() < window;
  }

  void resend(Session& session) {
    for (auto entry = pending_.lower_bound(resend_from_); entry != pending_.end() && !suspect_; ++entry) {
      resend_from_ = entry->first + 1;
      if (entry->second.answer) continue;
      Item item = entry->second.item;
      item.more_follows = false;
      item.suspect = item.index < suspects_end_;
      if (item.suspect) suspect_ = item.index;
      session.send({.item = item});
    }
  }

  std::optional<Item> next_unanswered() {
    while (auto item = sources_.next()) {
      const auto earlier = results_.take_earlier(item->id);
      item->replay = earlier.has_value();
      if (!earlier || (history_ && shaped_state(*earlier))) return item;
    }
    return std::nullopt;
  }

  static bool shaped_state(ExitCode code) { return code == ExitCode::Success || code == ExitCode::Mismatch; }

  void send_more(Session& session) {
    resend(session);
    while (has_room() && (ahead_ || (ahead_ = next_unanswered()))) {
      Item item = std::exchange(ahead_, next_unanswered()).value_or(Item());
      item.more_follows = ahead_.has_value();
      if (item.replay && history_) {
        history_->add(item);
      } else {
        item.index = next_index_++;
        resend_from_ = next_index_;
        pending_[item.index] = {item};
      }
      session.send({.item = item});
    }
  }

  void collect(Session& session) {
    for (const Answer& answer : session.take_answers()) accept(answer);
  }

  void accept(const Answer& answer) {
    pending_.at(answer.index).answer = answer;
    if (suspect_ == answer.index) suspect_.reset();
    while (!pending_.empty() && !reader_left_) {
      const auto& [item, first] = pending_.begin()->second;
      if (!first) break;
      reader_left_ = !results_.add(item, *first);
      if (history_ && shaped_state(first->code)) history_->add(item);
      pending_.erase(pending_.begin());
    }
    if (bar_) bar_->show(results_.summary());
  }

  const Job& job_;
  const BatchRequest& request_;
  const LogSink& log_;
  Results results_;
  Sources sources_;
  std::optional<History> history_;
  std::optional<ProgressBar> bar_;
  std::optional<Session> session_;
  std::optional<Item> ahead_;
  std::map<int64_t, Pending> pending_;  // Sent, and not yet written.
  int64_t next_index_ = 0;
  int64_t resend_from_ = 0;
  int64_t suspects_end_ = 0;
  std::optional<int64_t> suspect_;  // The one that the worker has now.
  double heard_ = 0;
  bool reader_left_ = false;
};

}  // namespace

Report supervise_batch(const Job& job, const BatchRequest& request, const LogSink& log) {
  return Dispatcher(job, request, log).run();
}

}  // namespace mpsrun
