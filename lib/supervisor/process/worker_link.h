// A worker, and what it has told so far.
#pragma once

#include <functional>

#include "process/crash_diagnosis.h"
#include "process/worker_process.h"

namespace mpsrun {

using LogSink = std::function<void(const std::string&)>;

// Gets an answer as it comes.
using AnswerSink = std::function<void(const AnswerPiece&)>;

class WorkerLink {
 public:
  enum class Outcome : uint8_t { Heard, Done, Died, Signalled, OutOfTime };

  // `job` sets the worker's environment, and is its first.
  WorkerLink(const Job& job, LogSink log);

  // A further job, after one that is done.
  void start(const Job& job);
  void send(const Order& order);

  void stream_to(AnswerSink sink) { answer_sink_ = std::move(sink); }

  // Waits until the worker says something, `other` (a descriptor, or -1) is readable, or the deadline passes.
  Outcome listen(double deadline, int other = -1);

  // Listens until the job is over.
  Outcome finish_job(double deadline);

  // Ends a worker that is not done, and says why it is not.
  Error stop(Outcome outcome);

  const LastKnown& last() const { return last_; }
  std::vector<ItemResult> take_results() { return std::exchange(answers_, {}); }

  // What the job has generated so far, however it has ended.
  const AnswerPiece& generated() const { return generated_; }

  // Whether it got as far as taking the items of a batch.
  bool takes_items() const { return takes_items_; }

 private:
  Outcome poll_once(double deadline, int signals, int other);
  void absorb(Event event);

  Job job_;
  LogSink log_;
  AnswerSink answer_sink_;
  AnswerPiece generated_;
  int signals_;
  WorkerProcess worker_;
  LastKnown last_;
  std::vector<ItemResult> answers_;
  bool takes_items_ = false;
};

}  // namespace mpsrun
