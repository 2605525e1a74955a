#include "batch/settings.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/fingerprint.h"
#include "base/json.h"
#include "base/named_files.h"
#include "base/text.h"

namespace mpsrun {
namespace {

// Format 1 lacks them, and so is resumed without them. Its lines hold all outputs.
constexpr const char* inner_files_key = "the files inside --input";
constexpr const char* array_output_key = "--array-output";

// "a.npy" for the -i flags "x=a.npy" and "a.npy". It need not exist.
std::string file_of_input(const std::string& input) { return input.substr(input.find('=') + 1); }

// Those that JSON names, or a path with a tilde.
std::vector<std::string> inner_files(const Job& job) {
  std::vector<std::string> hashes;
  for (const std::string& input : job.inputs) {
    for (const std::string& file : files_of_input(input)) {
      if (file != file_of_input(input)) hashes.push_back(file_fingerprint(file));
    }
  }
  return hashes;
}

// A file that -i names counts by its content too.
std::vector<std::string> shared_inputs(const Job& job) {
  return texts_of(job.inputs, [](const std::string& input) {
    return std::string(trim(concat(input, ' ', file_fingerprint(file_of_input(input)))));
  });
}

void add_text_flags(const TextOptions& text, Json& settings) {
  if (!text.tokenizer.empty()) settings["--tokenizer"] = file_fingerprint(text.tokenizer);
  if (text.max_tokens) settings["--max-tokens"] = *text.max_tokens;
  if (!text.roles.empty()) settings["--text-input"] = text.roles;
  if (!text.pad_side.empty()) settings["--pad-side"] = text.pad_side;
  if (text.pad_id) settings["--pad-id"] = *text.pad_id;
  if (!text.texts.empty()) settings["--text"] = text.texts;
  if (!text.prompt.empty()) settings["--prompt"] = text.prompt;
  if (text.prefix) settings["--prefix"] = *text.prefix;
  if (!text.classes.empty()) settings["--classes"] = text.classes;
  if (!text.class_template.empty()) settings["--class-template"] = text.class_template;
  if (text.multi_label) settings["--multi-label"] = true;
  if (text.files_are_texts) settings["--text-files"] = true;
}

void add_generation_flags(const GenerationOptions& options, Json& settings) {
  const auto add = [&](const char* flag, const auto& value) {
    if (value) settings[flag] = *value;
  };
  add("--system", options.system);
  add("--max-new-tokens", options.max_new_tokens);
  add("--temperature", options.temperature);
  add("--top-k", options.top_k);
  add("--top-p", options.top_p);
  add("--min-p", options.min_p);
  add("--repetition-penalty", options.repetition_penalty);
  add("--beams", options.beams);
  add("--language", options.language);
  if (options.translates) settings["--translate"] = true;
  if (options.raw) settings["--raw"] = true;
  if (options.special_tokens) settings["--special-tokens"] = true;
  if (!options.stops.empty()) settings["--stop"] = options.stops;
}

}  // namespace

// The device, the threads and the size of a group are left out: they change results only within tolerance.
std::string describe_settings(const Job& job, const Shard& shard) {
  Json settings{{"model", file_fingerprint(job.model_copy.empty() ? job.model : job.model_copy)},
                {"--method", job.method},
                {"--call", job.calls},
                {"--input", shared_inputs(job)},
                {"--seed", job.seed},
                {"--dtype", job.dtype},
                {"--float64 cast", job.float64 == Float64Policy::Cast},
                {"--labels", file_fingerprint(job.labels)},
                {"--top", job.top.value_or(0)},
                {"--no-values", job.batch.no_values},
                {"--carry-state", job.batch.carry_state},
                {"--chunk", job.batch.chunk.value_or(0)},
                {"--output-dir", job.batch.output_dir.empty()
                                     ? ""
                                     : (std::filesystem::path(job.batch.output_dir) / "").lexically_normal().string()},
                {"--output-format", job.batch.format_of_tensors()},
                {"--output-rate", job.output_rate.value_or(0)},
                {"--shard", concat(shard.number, '/', shard.count)}};
  // Only where they are given, since the settings of earlier releases lack them.
  add_text_flags(job.text, settings);
  if (!job.batch.array_output.empty()) settings[array_output_key] = job.batch.array_output;
  if (!job.quantize.empty()) settings["--quantize"] = job.quantize;
  if (job.batch.pads) settings["--pad"] = true;
  if (const auto hashes = inner_files(job); !hashes.empty()) settings[inner_files_key] = hashes;
  if (job.answer.task) settings["--task"] = task_names.at(static_cast<size_t>(*job.answer.task));
  if (job.answer.threshold) settings["--threshold"] = *job.answer.threshold;
  if (job.batch.joins_chunks) settings["--join-chunks"] = true;
  add_generation_flags(job.generation, settings);
  for (const auto& [name, value] : job.preprocessing) settings["--" + name] = value;
  return print_json({{"schema", 1}, {"settings", settings}}, 2) + '\n';
}

void require_same_settings(const std::string& saved, const std::string& wanted) {
  const Json file = parse_json(saved);
  if (!file.contains("settings") || !file.at("settings").is_object())
    throw Error(ExitCode::BadInput, "its settings are damaged");
  const Json& before = file.at("settings");
  const Json now = parse_json(wanted).at("settings");
  Json all = before;
  all.update(now);
  for (const auto& item : all.items()) {
    const Json then = before.value(item.key(), Json());
    const Json other = now.value(item.key(), Json());
    const bool may_be_new = item.key() == inner_files_key || item.key() == array_output_key;
    if (then == other || (may_be_new && then.is_null())) continue;
    throw Error(ExitCode::BadInput,
                item.key() == "model" ? "it holds the results of another model"
                                      : concat("it was made with other settings: ", item.key(), " was ",
                                               print_json(then), ", and is now ", print_json(other)),
                "Repeat the first command with --resume, or name another file.");
  }
}

}  // namespace mpsrun
