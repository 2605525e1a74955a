#include "doctor/self_test_report.h"

#include <set>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "base/whole_file.h"
#include "base/wording.h"
#include "batch/dispatch.h"
#include "process/stop_signals.h"
#include "process/supervise.h"
#include "protocol/codec.h"

namespace mpsrun {
namespace {

constexpr const char* usual_file = "mpsrun-self-test.json";
constexpr int group_size = 4;

class ScratchFolder {
 public:
  ScratchFolder() : path_((std::filesystem::temp_directory_path() / "mpsrun-self-test-XXXXXX").string()) {
    if (mkdtemp(path_.data()) == nullptr) throw cannot_write(path_, errno);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// mpsrun drops a plan or a group that the device gets wrong, so the command itself succeeds.
std::optional<std::string> trouble_in(const Report& report) {
  if (report.error) return report.error->message;
  for (const Finding& finding : report.findings) {
    const bool gave_up = finding.kind == FindingKind::PlanAbandoned || finding.kind == FindingKind::ItemsRunAlone;
    // A group that the model itself rules out has an operator to name.
    if (gave_up || (finding.kind == FindingKind::GroupRejected && finding.op.empty())) return finding.message;
  }
  for (const Candidate& candidate : report.optimization.value_or(PlanInfo()).candidates) {
    if (!candidate.dropped.empty()) return "a plan was dropped: " + candidate.dropped;
  }
  return std::nullopt;
}

// Runs the models in one folder on one engine, and adds that to a self-test.
class ModelChecker {
 public:
  ModelChecker(std::filesystem::path folder, Job job, const LogSink& log, SelfTest& test)
      : folder_(std::move(folder)), job_(std::move(job)), log_(log), test_(test), models_(test.models.emplace()) {}

  void check_all() {
    for (const auto& entry :
         std::set<std::filesystem::directory_entry>(std::filesystem::directory_iterator(folder_), {})) {
      if (entry.is_directory() && received_stop_signal() == 0) check_family(entry.path().filename().string());
    }
    check_decoder("", "");
    check_decoder("float16", "");
    check_decoder("", "int8");
    check_decoder("float16", "int4");
  }

 private:
  Job run_of(const std::string& family) const {
    Job job = job_;
    job.command = Command::Run;
    job.model = (folder_ / family).string() + ".pt";
    return job;
  }

  void count(const std::string& family, const std::string& dtype, const std::string& how, const Report& report) {
    ++test_.checks;
    const std::optional<std::string> trouble = trouble_in(report);
    if (!trouble) ++test_.agreed;
    if (trouble)
      test_.disagreements.push_back({"wrong", concat("the ", family, " model"), dtype.empty() ? "float32" : dtype, how,
                                     replace_all(*trouble, folder_.string() + '/', "")});
  }

  void note_speed(const std::string& family, const Report& report) {
    const Timings timings = report.timings.value_or(Timings());
    const auto median_of = [](const std::optional<Latency>& latency) {
      return latency ? std::optional(latency->median_ms) : std::nullopt;
    };
    models_.push_back(
        {family, report.optimization.value_or(PlanInfo()).steps, median_of(timings.device), median_of(timings.cpu)});
  }

  void check_family(const std::string& family) {
    Job job = run_of(family);
    job.inputs = {(folder_ / family / "0.npy").string()};
    job.timing = {.warmup = 3, .iterations = 20};
    const Report alone = supervise(job, log_);
    count(family, "", "through a plan", alone);
    note_speed(family, alone);

    job.command = Command::Batch;
    job.inputs.clear();
    job.batch.size = group_size;
    job.batch.check_every = 1;
    BatchRequest request;
    request.sources = {(folder_ / family).string()};
    request.lines_in_report = true;
    count(family, "", "in groups", supervise_batch(job, request, log_));
  }

  // A cache starts with 256 places, so it grows among the first tokens, which are checked.
  void check_decoder(const std::string& dtype, const std::string& quantize) {
    constexpr size_t prompt_tokens = 252;
    if (received_stop_signal() != 0) return;
    std::string prompt;
    while (prompt.size() < prompt_tokens) prompt += "Sphinx_of_black_quartz_judge_my_vow_";
    Job job = run_of("decoder");
    std::tie(job.dtype, job.quantize) = std::tie(dtype, quantize);
    job.text.texts = {prompt};
    job.generation.max_new_tokens = 16;
    job.untimed = !dtype.empty() || !quantize.empty();
    const Report report = supervise(job, log_);
    count("decoder", dtype, quantize.empty() ? "with a cache that grows" : "with weights in " + quantize, report);
    if (!job.untimed) note_speed("decoder", report);
  }

  std::filesystem::path folder_;
  Job job_;
  const LogSink& log_;
  SelfTest& test_;
  std::vector<ModelCheck>& models_;
};

void check_models(DeviceHealth& device, const std::string& engine, Job job, const LogSink& log) {
  if (!device.self_test) return;
  const ScratchFolder folder;
  job.self_test.reset();
  job.output.clear();
  Job writing = job;
  writing.device = "cpu";
  writing.repro = folder.path();
  const Report written = supervise(writing, log);
  if (written.error) throw Error(written.exit_code, *written.error);
  if (job.device == "auto") job.device = device.type;
  job.engine = engine;
  ModelChecker(folder.path(), job, log, *device.self_test).check_all();
}

// A refusal costs a fallback, and no wrong answer.
void judge(const std::string& device, const SelfTest& test, Report& report) {
  const auto faults = std::ranges::count_if(
      test.disagreements, [](const Disagreement& entry) { return entry.kind == "wrong" || entry.kind == "crash"; });
  if (faults > 0 && !report.error)
    report.fail(Error(ExitCode::Mismatch, concat(device, " disagrees in ", count_of(faults, "check")),
                      "To report it, attach the file that was saved."));
}

bool is_self_test_report(const std::string& path) {
  return access(path.c_str(), R_OK) == 0 && contains(read_file(path, ExitCode::CannotWrite), R"("self_test")");
}

std::string without_home(const std::string& text) {
  const std::string home = expand_home("~/").parent_path().string();
  const std::string quoted = json_string(home);
  return home.size() > 1 ? replace_all(text, quoted.substr(1, quoted.size() - 2), "~") : text;
}

}  // namespace

Report finish_self_test(Report report, const Job& job, const LogSink& log) {
  if (!report.doctor || report.doctor->devices.empty() || received_stop_signal() != 0) return report;
  DeviceHealth& device = report.doctor->devices.front();
  check_models(device, "libtorch", job, log);
  if (device.self_test) judge(device.type, *device.self_test, report);
  if (std::optional<DeviceHealth>& mlx = report.doctor->mlx) {
    check_models(*mlx, "mlx", job, log);
    if (mlx->self_test) judge(device_label(mlx->type, "mlx"), *mlx->self_test, report);
  }
  if (received_stop_signal() != 0) report.fail(explain_signal({.stage = Stage::Device}, received_stop_signal()));
  const std::string path = job.output.empty() ? usual_file : job.output;
  std::error_code absent;
  if (job.output.empty() && std::filesystem::is_regular_file(path, absent) && !is_self_test_report(path)) {
    if (!report.error)
      report.fail(Error(ExitCode::CannotWrite, path + " is not an earlier report, and was left as it is",
                        "-o names the file to write."));
    return report;
  }
  try {
    write_whole_file(path, without_home(to_json_text(report)));
    report.saved = path;
  } catch (const Error& error) {
    // A folder that cannot be written to is no fault of the device's.
    if (!job.output.empty() && !report.error) report.fail(error);
  }
  return report;
}

}  // namespace mpsrun
