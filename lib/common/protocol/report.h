// Everything that a command found out. docs/report.md describes its JSON form.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "protocol/answer.h"
#include "protocol/finding.h"
#include "protocol/health.h"
#include "protocol/inspection.h"
#include "protocol/quantization.h"
#include "protocol/speed.h"

namespace mpsrun {

using PlainValue = std::variant<bool, int64_t, double, std::string>;

struct ModelInfo {
  std::string path;
  std::string method;
  std::string signature{};
  std::string hash{};
};

struct MachineInfo {
  std::string chip;
  std::string os;
  int64_t threads = 0;
  std::optional<int64_t> peak_memory_bytes{};
};

struct DeviceInfo {
  std::string type;
  std::string name;
  bool emulated = false;
};

struct EngineInfo {
  std::string name;
  std::string version;
};

struct RankedClass {
  std::optional<int64_t> row;  // Where the output has several.
  int64_t index = 0;
  std::string label;
  std::optional<double> probability;
};

// One leaf of the inputs or outputs: a tensor (shape and dtype) or a plain value (type and value).
struct ValueInfo {
  std::string name;
  std::optional<std::vector<int64_t>> shape{};
  std::string dtype{};
  std::string type{};
  std::optional<PlainValue> value{};
  std::string source{};
  std::string detail{};
  std::optional<std::vector<PlainValue>> preview{};
  std::optional<double> min{};
  std::optional<double> mean{};
  std::optional<double> max{};
  std::optional<int64_t> sample_rate{};
  std::optional<std::vector<RankedClass>> top{};
};

enum class Status : uint8_t { Match, Mismatch, Random, Skipped };
enum class Baseline : uint8_t { Cpu, Expected };

struct LeafComparison {
  std::string name;
  Baseline against = Baseline::Cpu;
  Status status = Status::Match;
  std::string message{};
  std::optional<int64_t> differing{};
  std::optional<double> max_abs_error{};
  std::optional<double> scale{};
  std::optional<double> atol{};
  std::optional<double> rtol{};
  std::optional<double> passing_atol{};
};

struct Comparison {
  Status status = Status::Skipped;
  std::string precision{};
  std::vector<LeafComparison> outputs{};
  std::optional<int64_t> kernels_checked{};  // If an output differed by more than its rounding.
};

struct Timings {
  std::optional<double> load_ms{};
  std::optional<double> optimize_ms{};
  std::optional<double> move_ms{};
  std::optional<double> first_call_ms{};
  std::optional<double> transfer_ms{};
  std::optional<Latency> device{};
  std::optional<Latency> cpu{};
  std::optional<int64_t> cpu_threads{};
  std::optional<double> speedup{};
  std::optional<double> speedup_with_transfer{};
};

struct TensorLayout {
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t offset = 0;
  std::string dtype;
};

struct Divergence {
  std::string kind;  // "value", "overflow" or "nan".
  std::string op;
  std::string where;
  std::string module{};
  std::string message{};
  std::vector<TensorLayout> inputs{};
  std::vector<TensorLayout> outputs{};
  std::optional<double> max_abs_error{};
  std::optional<int64_t> token{};  // Among the new ones of a generation, from 0.
};

struct CheckResult {
  bool ran = false;  // False if there were no inputs, so that it could only scan.
  bool run_works = false;
  bool plain_works = false;
  std::string macos{};
  std::string plain_move{};      // What `plain_works` is about.
  std::string run_works_with{};  // The one flag that a failing run needs, if there is one.
};

struct BatchSummary {
  int64_t items = 0;
  int64_t failed = 0;
  int64_t resumed = 0;
  int64_t checked = 0;
  double seconds = 0;
  std::string results;
};

// JSON that goes into a report as it is.
struct RawJson {
  std::string text;
};

enum class CaseStatus : uint8_t { Passed, Failed, Skipped };

struct Report {
  int schema = 1;
  std::string name;
  std::optional<CaseStatus> status;
  std::string skip_reason;
  std::optional<double> seconds;
  ExitCode exit_code = ExitCode::Success;
  std::string libtorch;
  std::optional<MachineInfo> machine;
  std::optional<ModelInfo> model;
  std::optional<DeviceInfo> device;
  std::optional<EngineInfo> engine;
  std::optional<std::vector<ValueInfo>> inputs;
  std::optional<std::vector<ValueInfo>> outputs;
  std::optional<TaskAnswer> answer;
  std::optional<Generation> generation;
  std::optional<Quantization> quantization;
  Findings findings;
  std::optional<Comparison> comparison;
  std::optional<PlanInfo> optimization;
  std::optional<std::vector<PlanUse>> plans;
  std::optional<Timings> timings;
  std::optional<Benchmark> bench;
  std::optional<ModelComparison> compare;
  std::optional<int64_t> operators_checked;
  std::optional<Divergence> divergence;
  std::optional<std::vector<std::string>> repair_flags;
  std::optional<CheckResult> check;
  std::optional<Inspection> inspection;
  std::optional<Health> doctor;
  std::string task;  // Of the file that `export` wrote.
  std::string saved;
  std::optional<BatchSummary> batch;
  std::optional<std::vector<RawJson>> results;
  std::optional<std::vector<Report>> items;
  std::optional<Problem> error;

  void fail(const Error& failure) {
    exit_code = failure.code();
    error = failure.problem();
  }
};

// "logits" and "output.logits" both name that output.
bool names_output(const std::string& given, const std::string& output);

// "mps" under libtorch, and "mps with mlx".
std::string device_label(const std::string& device, const std::string& engine);

// That of the report's device, or "the device".
std::string device_label(const Report& report);

// "batch size 8", or "a prompt of 512 tokens".
std::string describe_size(const BenchCase& result);

// "cuda in float16 at batch size 8"
std::string describe_case(const BenchCase& result);

}  // namespace mpsrun
