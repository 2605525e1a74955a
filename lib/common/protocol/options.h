// The groups of flags that the steps of a command take.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mpsrun {

enum class Float64Policy : uint8_t { Error, Cast, Cpu };
enum class FallbackPolicy : uint8_t { Cpu, Error };
enum class Optimization : uint8_t { Off, Auto, Tune };

// The steps of a plan, as --with-step and --without-step name them.
inline constexpr std::array plan_step_names{
    "fixed-shapes",  "fused-operators", "folded-weights", "fused-attention", "merged-projections", "gathered-rows",
    "channels-last", "vendor-kernels",  "kernel-search",  "graph-replay",    "bundled-primitives"};

struct StepChoice {
  std::vector<std::string> with;
  std::vector<std::string> without;
};

struct ToleranceOverride {
  std::string output;  // Empty for all outputs.
  double value = 0;
};

struct ComparisonOptions {
  std::vector<ToleranceOverride> atol;
  std::vector<ToleranceOverride> rtol;
  std::vector<std::string> ignored_outputs;
};

struct TextOptions {
  std::vector<std::string> texts;  // One, or a pair.
  std::string tokenizer;           // A file; empty for the one that the model carries.
  std::optional<int64_t> max_tokens;
  std::vector<std::string> roles;  // Each is PARAMETER=ROLE.
  std::string pad_side;            // "left", "right" or "none"; empty for the tokenizer's own.
  std::optional<int64_t> pad_id;
  std::string prompt;                 // The name of one that the model carries.
  std::optional<std::string> prefix;  // In place of any such.
  std::vector<std::string> classes;   // For zero-shot classification.
  std::string class_template;         // Empty for the usual one.
  bool multi_label = false;
  bool files_are_texts = false;  // Whatever their names.
  bool is_shared = false;        // The one text is the first of a pair with each item's.
  bool items_are_texts = false;  // A flag cuts a batch's sources into texts.
};

enum class Task : uint8_t { Classify, Embed, Detect, Segment, Transcribe, Generate, Entities, Question, Depth, Image };
inline constexpr std::array task_names{"classify", "embed",    "detect",   "segment", "transcribe",
                                       "generate", "entities", "question", "depth",   "image"};

// What is not given is as the model's own settings have it.
struct GenerationOptions {
  std::optional<std::string> system{};
  bool raw = false;
  bool special_tokens = false;  // Those that the user types act as such.
  std::optional<int64_t> max_new_tokens{};
  std::vector<std::string> stops{};
  std::optional<double> temperature{};
  std::optional<int64_t> top_k{};
  std::optional<double> top_p{};
  std::optional<double> min_p{};
  std::optional<double> repetition_penalty{};
  std::optional<int64_t> beams{};
  std::optional<std::string> language{};
  bool translates = false;

  bool operator==(const GenerationOptions&) const = default;
};

struct AnswerOptions {
  std::optional<Task> task;
  std::optional<double> threshold;
  bool needs_cues = false;  // Subtitles are to be written.
  bool needs_text = false;  // An embedding is to be written as one.
};

struct TimingOptions {
  std::optional<int> warmup;
  std::optional<int> iterations;
};

// Operators, as "aten::gelu" or "aten::gelu@model.py:12", that get special treatment.
struct Workarounds {
  std::vector<std::string> contiguous_ops;
  std::vector<std::string> float32_ops;
  std::vector<std::string> cpu_ops;
};

}  // namespace mpsrun
