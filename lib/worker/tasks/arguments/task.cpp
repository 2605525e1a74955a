#include "tasks/arguments/task.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/text.h"
#include "tasks/arguments/graph_hints.h"

namespace mpsrun {
namespace {

Spelling parse_spelling(const Json& json) {
  Spelling spelling;
  if (json.contains("blank")) spelling.blank = parse_integer(text_of(json.at("blank")));
  if (json.contains("word_delimiter")) spelling.word_delimiter = text_of(json.at("word_delimiter"));
  if (json.contains("word_separator")) spelling.word_separator = text_of(json.at("word_separator"));
  if (json.contains("token_separator")) spelling.token_separator = text_of(json.at("token_separator"));
  if (!json.contains("replacements")) return spelling;
  spelling.replacements.clear();
  for (const Json& pair : json.at("replacements")) {
    if (!pair.is_array() || pair.size() != 2 || text_of(pair[0]).empty())
      throw Error(ExitCode::BadInput, "each of its replacements must be a text and what replaces it");
    spelling.replacements.emplace_back(text_of(pair[0]), text_of(pair[1]));
  }
  return spelling;
}

TextTower parse_text_tower(const Json& json) {
  const auto number_at = [&](const char* key) {
    if (!json.contains(key) || !json.at(key).is_number())
      throw Error(ExitCode::BadInput, concat("its text_tower has no number as its ", key));
    return json.at(key).get<double>();
  };
  return {number_at("scale"), number_at("bias")};
}

// It may come from a later release, or from elsewhere, so what is not known is ignored.
ModelTask parse_task(std::string_view text) {
  const Json json = parse_json(text);
  const auto text_at = [&](const char* key) { return json.contains(key) ? text_of(json.at(key)) : ""; };
  ModelTask parsed;
  for (size_t i = 0; i < task_names.size(); ++i) {
    if (text_at("task") == task_names.at(i)) parsed.task = static_cast<Task>(i);
  }
  if (text_at("scores") == "softmax") parsed.scores = Scores::Softmax;
  if (text_at("scores") == "sigmoid") parsed.scores = Scores::Sigmoid;
  if (text_at("scores") == "none") parsed.scores = Scores::AsGiven;
  parsed.framing = {text_at("prompt"), text_at("empty_second_text") == "dropped"};
  const Json prompts = json.contains("prompts") ? json.at("prompts") : Json();
  for (const auto& prompt : prompts.items()) parsed.prompts[prompt.key()] = text_of(prompt.value());
  if (json.contains("text_tower")) parsed.text_tower = parse_text_tower(json.at("text_tower"));
  if (const auto most = parse_integer(text_at("most_detections")); most && *most > 0) parsed.most_detections = *most;
  parsed.clips_boxes = text_at("boxes") != "unclipped";
  const auto count_at = [&](const char* key) -> std::optional<int64_t> {
    if (!json.contains(key)) return std::nullopt;
    const int64_t count = parse_integer(text_at(key)).value_or(0);
    if (count < 1 || count > INT32_MAX) throw Error(ExitCode::BadInput, concat("its ", key, " is no positive number"));
    return count;
  };
  parsed.context = count_at("context");
  parsed.most_tokens_in_call = count_at("most_tokens_in_call");
  parsed.vocabulary = count_at("vocabulary");
  parsed.most_source_tokens = count_at("most_source_tokens");
  parsed.samples_per_frame = count_at("samples_per_frame");
  parsed.spelling = parse_spelling(json);
  if (json.contains("padding"))
    parsed.padding = text_at("padding") == "harmless" ? Padding::Harmless : Padding::Harmful;
  return parsed;
}

}  // namespace

bool is_whisper(const LoadedModel& model) { return model.file().facts().extra_files.contains("speech.json"); }

bool has_text_tower(const ModelFile& file) {
  const auto& files = file.facts().extra_files;
  return files.contains("task.json") && Json::parse(files.at("task.json"), nullptr, false).contains("text_tower");
}

bool is_photo_tower(const LoadedModel& model) {
  return has_text_tower(model.file()) && model.options().method != TextTower::program;
}

ModelTask stated_task(const LoadedModel& model, std::optional<Task> flag) {
  ModelTask found = model.parse_extra_file("task.json", parse_task);
  const std::string& method = model.options().method;
  const bool serves_decoder =
      (found.task == Task::Generate || is_whisper(model)) && (method == "encoder" || method == "features");
  if (serves_decoder) found.task.reset();
  if (flag) found.task = flag;
  return found;
}

ModelTask task_of(LoadedModel& model, std::optional<Task> flag) {
  ModelTask found = stated_task(model, flag);
  if (found.task || !looks_like_detr(model.module(), model.graph())) return found;
  return {.task = Task::Detect, .is_guess = true};
}

}  // namespace mpsrun
