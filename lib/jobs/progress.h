// The report that a job builds, and its line to the supervisor.
#pragma once

#include <functional>

#include "protocol/event.h"

namespace mpsrun {

class Progress {
 public:
  explicit Progress(std::function<void(const Event&)> send) : send_(std::move(send)) {}

  Report report;

  // Also sends the report so far, so that it survives a crash in the stage.
  void enter(Stage stage) const { send_({stage, report}); }
  void log(const std::string& line) const { send_({.log = line}); }

  Timings& timings() { return report.timings ? *report.timings : report.timings.emplace(); }

 private:
  std::function<void(const Event&)> send_;
};

}  // namespace mpsrun
