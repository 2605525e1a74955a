#include "process/python_export.h"

#include <sys/wait.h>

#include <array>
#include <cmath>
#include <csignal>

#include "base/clock.h"
#include "base/text.h"
#include "base/waiting.h"
#include "base/whole_file.h"
#include "process/crash_diagnosis.h"
#include "process/own_path.h"
#include "process/stop_signals.h"
#include "process/worker_process.h"
#include "protocol/codec.h"

namespace mpsrun {
namespace {

std::string chosen_python(const std::string& linked) {
  const char* named = std::getenv("MPSRUN_PYTHON");
  if (named != nullptr) return named;
  return linked.empty() ? "python3" : linked;
}

// Until its end, a signal or the deadline. Nothing for the last two.
std::optional<std::string> read_all(int descriptor, double deadline) {
  std::string text;
  std::array<char, 4096> block{};
  while (received_stop_signal() == 0 && now_seconds() < deadline) {
    if (!wait_for_input({descriptor, stop_signal_descriptor()}, deadline - now_seconds()).front()) continue;
    const ssize_t count = read(descriptor, block.data(), block.size());
    if (count <= 0) return text;
    text.append(block.data(), count);
  }
  return std::nullopt;
}

}  // namespace

Report export_with_python(const Job& job, const std::string& linked_python, bool quiet) {
  if (!lowercase(job.output).ends_with(".pt2"))
    throw Error(ExitCode::BadInput, concat("export writes a .pt2 file, and not ", job.output),
                "mpsrun fix turns one into TorchScript.");
  require_writable(job.output);
  stop_signal_descriptor();
  const std::string script = (own_path().parent_path().parent_path() / "libexec" / "exporter").string();
  const std::string python = chosen_python(linked_python);
  WorkerProcess process(job,
                        {python, "-B", script, job.model, job.output, own_path().string(), quiet ? "quiet" : "loud"},
                        "mpsrun export needs a Python with torch. The variable MPSRUN_PYTHON names one.");
  const std::optional<std::string> text =
      read_all(process.channel().number(), now_seconds() + job.timeout_seconds.value_or(HUGE_VAL));
  if (!text) {
    // It removes its unfinished file first.
    process.ask_to_stop();
    constexpr double grace_seconds = 2;
    wait_for_input({process.channel().number()}, grace_seconds);
  }
  const int status = process.finish();
  if (received_stop_signal() != 0) throw explain_signal({.stage = Stage::Write}, received_stop_signal());
  if (!text) throw explain_timeout({.stage = Stage::Write}, job.timeout_seconds.value_or(0));
  if (text->empty())
    throw Error(ExitCode::InternalFault, concat(python, " ended without a result",
                                                WIFSIGNALED(status) ? concat(", by signal ", WTERMSIG(status)) : ""));
  return report_from_json(*text);
}

}  // namespace mpsrun
