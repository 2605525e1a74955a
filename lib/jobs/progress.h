// The report that a job builds, and its line to the supervisor.
#pragma once

#include <functional>
#include <utility>

#include "base/queue.h"
#include "protocol/event.h"

namespace mpsrun {

class Progress {
 public:
  // `send` may be called from any thread.
  Progress(std::function<void(const Event&)> send, Queue<Order>& orders) : send_(std::move(send)), orders_(orders) {}

  Report report;

  // Also sends the report so far, so that it survives a crash in the stage.
  void enter(Stage stage) const { send_({stage, report}); }
  void log(const std::string& line) const { send_({.log = line}); }
  void send(const Event& event) const { send_(event); }

  Queue<Order>& orders() const { return orders_; }

  Timings& timings() { return report.timings ? *report.timings : report.timings.emplace(); }

 private:
  std::function<void(const Event&)> send_;
  Queue<Order>& orders_;
};

}  // namespace mpsrun
