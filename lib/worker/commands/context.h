// The report that a command writes, and its line to the supervisor. The steps that it calls see only the Progress.
#pragma once

#include <functional>
#include <utility>

#include "base/clock.h"
#include "base/queue.h"
#include "device/faults/avoidance.h"
#include "protocol/event.h"

namespace mpsrun {

class Context : public Progress {
 public:
  // `send` may be called from any thread.
  Context(std::function<void(const Event&)> send, Queue<Order>& orders) : send_(std::move(send)), orders_(orders) {}

  Report report;
  const double started = now_seconds();

  // Also sends the report so far, so that it survives a crash in the stage.
  void enter(Stage stage, const Findings& so_far) const override {
    Report sent = report;
    mpsrun::add_new(sent.findings, so_far);
    mpsrun::add_new(sent.findings, applied_workarounds());
    send_({stage, std::move(sent)});
  }
  using Progress::enter;

  void log(const std::string& line) const override { send_({.log = line}); }

  void send(const Event& event) const { send_(event); }
  Queue<Order>& orders() const { return orders_; }

  void add_new(const Findings& findings) { mpsrun::add_new(report.findings, findings); }

  void add(const Findings& findings) { add_all(report.findings, findings); }

 private:
  std::function<void(const Event&)> send_;
  Queue<Order>& orders_;
};

}  // namespace mpsrun
