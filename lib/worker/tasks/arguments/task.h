// What a model is for, as --task, its task.json or its graph says.
#pragma once

#include <map>

#include "data/text/text_parts.h"
#include "graph/import/loaded_model.h"
#include "protocol/options.h"

namespace mpsrun {

// How a classifier's or a detector's numbers become probabilities.
enum class Scores : uint8_t { Unstated, Softmax, Sigmoid, AsGiven };

// How the tokens of a CTC model become text.
struct Spelling {
  std::optional<int64_t> blank{};
  std::string word_delimiter = "|";  // The token between words,
  std::string word_separator = " ";  // and what is written for it.
  std::string token_separator{};
  // Applied to the text, in order. SentencePiece marks a space with U+2581.
  std::vector<std::pair<std::string, std::string>> replacements{{"\u2581", " "}};
};

// Whether padding behind a mask changes a text's outputs, as `export` has found it.
enum class Padding : uint8_t { Unstated, Harmless, Harmful };

// Of a model like CLIP, whose main program embeds photos. A class's logit is its cosine, times `scale`, plus `bias`.
struct TextTower {
  static constexpr const char* program = "text";
  double scale = 1;
  double bias = 0;
};

struct ModelTask {
  std::optional<Task> task{};
  bool is_guess = false;  // Only the graph suggests it.
  Scores scores = Scores::Unstated;
  TextFraming framing{};
  std::map<std::string, std::string> prompts{};  // By name.
  std::optional<TextTower> text_tower{};
  int64_t most_detections = 100;  // Where each class has a score of its own.
  bool clips_boxes = true;        // To the photo.
  Spelling spelling{};
  Padding padding = Padding::Unstated;
  std::optional<int64_t> context{};              // The most tokens that a language model can hold,
  std::optional<int64_t> most_tokens_in_call{};  // and take at once.
  std::optional<int64_t> vocabulary{};           // The ids that it takes.
  std::optional<int64_t> most_source_tokens{};
  std::optional<int64_t> samples_per_frame{};  // Of a CTC model.
};

bool is_whisper(const LoadedModel& model);

bool has_text_tower(const ModelFile& file);

// Whether this program is the one for photos of a model like CLIP.
bool is_photo_tower(const LoadedModel& model);

// Both throw BadModelFile if the task.json is malformed. The first does not guess.
ModelTask stated_task(const LoadedModel& model, std::optional<Task> flag);
ModelTask task_of(LoadedModel& model, std::optional<Task> flag);

}  // namespace mpsrun
