// Runs jobs in workers, and turns every way in which one can end into a report.
#pragma once

#include "process/worker_link.h"

namespace mpsrun {

// Jobs share a worker while it is healthy and they need the same of it. There is never more than one.
class Supervisor {
 public:
  explicit Supervisor(LogSink log, AnswerSink answer_sink = nullptr)
      : log_(std::move(log)), answer_sink_(std::move(answer_sink)) {}

  Report perform(const Job& job);

 private:
  Report perform_in_workers(const Job& job);
  LastKnown run_worker(const Job& job, double deadline);

  LogSink log_;
  AnswerSink answer_sink_;
  AnswerPiece streamed_;  // Of the present job.
  std::optional<WorkerLink> worker_;
  std::string needs_;
};

inline Report supervise(const Job& job, const LogSink& log) { return Supervisor(log).perform(job); }

// The report of a command over many. It fails as the first of the `failed` does.
Report report_of_many(std::vector<Report> items, const std::function<bool(const Report&)>& failed,
                      const std::string& noun);

}  // namespace mpsrun
