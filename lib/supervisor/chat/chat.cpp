#include "chat/chat.h"

#include <unistd.h>

#include <cmath>
#include <csignal>
#include <nlohmann/json.hpp>

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "base/waiting.h"
#include "batch/line_items.h"
#include "chat/line_editor.h"
#include "process/stop_signals.h"
#include "protocol/quantization.h"

namespace mpsrun {
namespace {

using Outcome = WorkerLink::Outcome;

Cutting into_lines() {
  Cutting cutting;
  cutting.lines = true;
  return cutting;
}

class Chat {
 public:
  Chat(const Job& job, const ChatDisplay& display, const LogSink& log)
      : job_(job), display_(display), worker_(job, log), is_at_terminal_(isatty(STDIN_FILENO) != 0) {
    worker_.stream_to([show = display.show_text](const AnswerPiece& piece) { show(piece.text); });
  }

  Report run() {
    std::optional<Error> failure;
    try {
      converse();
    } catch (const Error& error) {
      failure = error;
    }
    display_.end_answer();
    Report report = worker_.last().report;
    if (failure) report.fail(*failure);
    report.results = lines_;
    return report;
  }

 private:
  void converse() {
    if (!listen_until([&] { return worker_.takes_items(); })) return;
    show_new_warnings();
    if (const std::optional<Quantization>& quantization = worker_.last().report.quantization;
        quantization && quantization->cost && !quantization->is_stored)
      display_.show_remark(concat("cost of --quantize: ", describe_figures(*quantization->cost), ", ",
                                  describe_sample(*quantization->cost)));
    if (is_at_terminal_)
      display_.show_remark(concat(job_.model, " on ", device_label(worker_.last().report),
                                  ". /new starts again, Ctrl-C stops an answer, and Ctrl-D ends."));
    while (std::optional<std::string> message = next_message()) {
      if (trim(*message) == "/new") {
        worker_.send({.item = Item()});
      } else if (!trim(*message).empty() && !take_turn(*message)) {
        return;
      }
    }
    if (received_stop_signal() != 0) throw worker_.stop(Outcome::Signalled);
    worker_.send({});
    listen_until([] { return false; });
  }

  std::optional<std::string> next_message() {
    if (is_at_terminal_) return (editor_ ? *editor_ : editor_.emplace()).read_message();
    LineItems& lines = piped_ ? *piped_ : piped_.emplace("-", into_lines());
    while (received_stop_signal() == 0) {
      const std::optional<Item> line = lines.next();
      if (line && line->defect) throw Error(ExitCode::BadInput, *line->defect);
      if (line) return line->texts.front();
      if (lines.ended()) break;
      wait_for_input({STDIN_FILENO, stop_signal_descriptor()}, HUGE_VAL);
    }
    return std::nullopt;
  }

  // False if the worker's job has ended. At a terminal, the first Ctrl-C only stops the answer.
  bool listen_until(const std::function<bool()>& is_there, bool may_interrupt = false) {
    const double deadline = now_seconds() + job_.timeout_seconds.value_or(HUGE_VAL);
    while (!is_there()) {
      const Outcome outcome = worker_.listen(deadline);
      if (outcome == Outcome::Done) return false;
      if (outcome == Outcome::Signalled && received_stop_signal() == SIGINT && std::exchange(may_interrupt, false)) {
        forget_stop_signal();
        worker_.send({.interrupts = true});
      } else if (outcome != Outcome::Heard) {
        throw worker_.stop(outcome);
      }
    }
    return true;
  }

  bool take_turn(const std::string& message) {
    worker_.send({.item = Item{.id = concat(lines_.size() + 1), .texts = {message}}});
    std::vector<ItemResult> results;
    if (!listen_until([&] { return !(results = worker_.take_results()).empty(); }, is_at_terminal_)) return false;
    display_.end_answer();
    show_new_warnings();
    lines_.push_back({results.front().line});
    const Json line = Json::parse(results.front().line);
    if (line.contains("error")) {
      const Error error(results.front().code, results.front().message, line.at("error").value("hint", ""));
      // A script would go on as if it had been answered.
      if (!is_at_terminal_) throw Error(error);
      display_.show_remark(concat("error: ", error.problem().message, ". ", error.problem().hint));
    } else if (line.at("generation").value("ended_by", "") == "context") {
      display_.show_remark("The context is full, so the answer ends here. /new starts another conversation.");
    }
    return true;
  }

  void show_new_warnings() {
    const Findings& findings = worker_.last().report.findings;
    for (; findings_shown_ < findings.size(); ++findings_shown_) {
      if (findings[findings_shown_].severity == Severity::Warning)
        display_.show_remark("warning: " + findings[findings_shown_].message);
    }
  }

  const Job& job_;
  const ChatDisplay& display_;
  WorkerLink worker_;
  bool is_at_terminal_;
  std::optional<LineEditor> editor_;
  std::optional<LineItems> piped_;
  std::vector<RawJson> lines_;
  size_t findings_shown_ = 0;
};

}  // namespace

Report supervise_chat(const Job& job, const ChatDisplay& display, const LogSink& log) {
  return Chat(job, display, log).run();
}

}  // namespace mpsrun
