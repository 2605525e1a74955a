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
#include "process/supervise.h"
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

std::filesystem::path exporter_folder() { return own_path().parent_path().parent_path() / "libexec" / "exporter"; }

// To `path`, on its way to the job's output.
Report export_with_python(const Job& job, const std::string& path, const std::string& linked_python, bool quiet) {
  stop_signal_descriptor();
  const std::string script = exporter_folder().string();
  const std::string python = chosen_python(linked_python);
  WorkerProcess process(
      job, {python, "-B", script, job.model, path, job.output, own_path().string(), quiet ? "quiet" : "loud"},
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

// A cast may overflow, which is repaired. No other repair changes a number.
Report with_smaller_weights(Report exported, Job job, const LogSink& log) {
  job.command = Command::Fix;
  job.model_copy = std::exchange(exported.saved, "");
  job.float64 = Float64Policy::Cpu;
  job.repair = !job.dtype.empty();
  Report fixed = supervise(job, log);
  std::erase_if(fixed.findings, [](const Finding& finding) {
    return finding.severity < Severity::Warning && finding.kind != FindingKind::CpuFallback &&
           finding.kind != FindingKind::Workaround && finding.kind != FindingKind::Verified;
  });
  add_all(exported.findings, fixed.findings);
  exported.quantization = fixed.quantization;
  exported.saved = fixed.saved;
  if (fixed.error) exported.fail(Error(fixed.exit_code, *fixed.error));
  return exported;
}

}  // namespace

Report export_model(const Job& job, const std::string& linked_python, bool quiet, const LogSink& log) {
  if (!lowercase(job.output).ends_with(".pt2"))
    throw Error(ExitCode::BadInput, concat("export writes a .pt2 file, and not ", job.output),
                "mpsrun fix turns one into TorchScript.");
  require_writable(job.output);
  if (job.quantize.empty() && (!job.inputs.empty() || !job.text.texts.empty()))
    throw Error(ExitCode::BadInput, "export takes --text and -i only to measure the cost of --quantize");
  if (job.dtype.empty() && job.quantize.empty()) return export_with_python(job, job.output, linked_python, quiet);

  const TemporaryFolder scratch;
  const Report exported = export_with_python(job, scratch.required_path() / "model.pt2", linked_python, quiet);
  return exported.error ? exported : with_smaller_weights(exported, job, log);
}

std::vector<std::string> rewriter_command(const std::string& linked_python) {
  return {chosen_python(linked_python), "-B", (exporter_folder() / "rewrite.py").string()};
}

}  // namespace mpsrun
