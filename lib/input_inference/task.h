// What a model is for, as --task, its task.json or its graph says.
#pragma once

#include "import/loaded_model.h"
#include "protocol/options.h"

namespace mpsrun {

// How a classifier's or a detector's numbers become probabilities.
enum class Scores : uint8_t { Unstated, Softmax, Sigmoid };

struct ModelTask {
  std::optional<Task> task{};
  bool is_guess = false;  // Only the graph suggests it.
  Scores scores = Scores::Unstated;
  std::optional<int64_t> blank{};  // Of CTC.
  std::string word_delimiter = "|";
};

// Throws BadModelFile if the task.json is malformed.
ModelTask task_of(LoadedModel& model, std::optional<Task> flag);

}  // namespace mpsrun
