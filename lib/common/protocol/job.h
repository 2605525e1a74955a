// What the user asked for: the command line, parsed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/limits.h"
#include "protocol/health.h"
#include "protocol/options.h"
#include "protocol/preprocessing.h"

namespace mpsrun {

enum class Command : uint8_t { Run, Inspect, Check, Diff, Fix, Batch, Bench, Doctor, Compare, Export, Chat };

struct BatchOptions {
  int size = 1;
  bool carry_state = false;
  std::optional<int64_t> chunk;
  std::optional<int64_t> window;  // What the worker takes `chunk` for, if the model is a transcriber from `export`.
  int check_every = 200;
  std::string output_dir;
  std::string output_format;  // Empty unless a flag names one.
  bool no_values = false;
  bool joins_chunks = false;
  bool pads = false;
  bool needs_values = false;  // The results become one array,
  std::string array_output;   // of this output; empty if there is only one.

  std::string format_of_tensors() const { return output_format.empty() ? "npy" : output_format; }
};

struct BenchOptions {
  std::vector<std::string> devices;
  std::vector<std::string> engines;
  std::vector<std::string> dtypes;
  std::vector<int64_t> batch_sizes;
  std::vector<int64_t> prompt_lengths;
  int rounds = 10;
  bool profile = false;
  std::string trace;
};

struct ExpectedShape {
  std::string text;
  std::string name;  // Empty for the next output in order.
  std::vector<int64_t> shape;
  std::string dtype;
};

// The supervisor checks these, so they do not go to the worker.
struct Assertions {
  std::vector<ExpectedShape> outputs;
  std::optional<double> most_ms;
  std::optional<double> least_speedup;
  std::optional<double> least_tokens_per_second;
  std::optional<std::string> answer;
};

struct Job {
  Command command = Command::Run;
  std::string directory;  // Where its paths start; empty for the working folder.
  std::string model;
  std::string model_copy;  // If there is one, it is read in place of the model's file.
  std::string device = "auto";
  std::string engine;  // Empty for auto.
  std::string macos;   // The version whose rules the emulator follows; empty for the newest.
  std::vector<std::string> libraries;
  bool allow_file_access = false;
  LimitFlags limits;

  std::string method = "forward";
  std::vector<std::string> calls;
  std::vector<std::string> inputs;
  uint64_t seed = 0;
  PreprocessingFlags preprocessing;
  TextOptions text;

  std::string dtype;
  std::string quantize;  // "int8", "int4" or empty.
  Float64Policy float64 = Float64Policy::Error;
  FallbackPolicy fallback = FallbackPolicy::Cpu;
  Workarounds workarounds;
  bool repair = false;
  Optimization optimize = Optimization::Auto;
  double tune_seconds = 20;
  bool portable = false;
  StepChoice steps;
  bool without_plans = false;  // Making one has killed an earlier worker.
  bool strict = false;
  bool once = false;
  bool reference_only = false;
  bool untimed = false;
  bool in_suite = false;
  bool update = false;  // Writes `expect` in place of reading it.

  std::string output;
  std::string expect;
  std::string repro;
  std::vector<std::string> rewriter;  // The command of the Python that writes a .pt2.
  std::string labels;
  std::optional<int> top;
  AnswerOptions answer;
  GenerationOptions generation;
  std::optional<int64_t> output_rate;
  BatchOptions batch;
  BenchOptions bench;
  ComparisonOptions comparison;
  TimingOptions timing;
  Assertions assertions;
  std::optional<SelfTest> self_test;  // What has been done of it.

  std::vector<Job> compared;  // The two sides of `compare`.

  bool inspect_runs = false;
  bool inspect_code = false;

  std::optional<int> threads;
  std::optional<double> timeout_seconds;
};

}  // namespace mpsrun
