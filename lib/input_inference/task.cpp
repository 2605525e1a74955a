#include "input_inference/task.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/text.h"
#include "input_inference/graph_hints.h"

namespace mpsrun {
namespace {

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
  parsed.blank = parse_integer(text_at("blank"));
  if (json.contains("word_delimiter")) parsed.word_delimiter = text_at("word_delimiter");
  return parsed;
}

}  // namespace

ModelTask task_of(LoadedModel& model, std::optional<Task> flag) {
  ModelTask found = model.parse_extra_file("task.json", parse_task);
  if (flag) found.task = flag;
  if (found.task || !looks_like_detr(model.module(), model.graph())) return found;
  return {.task = Task::Detect, .is_guess = true};
}

}  // namespace mpsrun
