// The names of a classifier's classes, and its likeliest ones.
#pragma once

#include "data/tensor/nested.h"
#include "protocol/report.h"
#include "tasks/arguments/task.h"

namespace mpsrun {

// One label a line, a JSON array, or a JSON object: by index, as a config.json's id2label is, or of indices, as a
// vocab.json is. Throws BadInput.
std::vector<std::string> parse_labels(std::string_view text);

// The label, or the index where there is none.
std::string label_at(const std::vector<std::string>& labels, int64_t index);

class Ranking {
 public:
  // Ranks nothing if there are no labels and no count. `demanded` labels must fit an output.
  Ranking(std::vector<std::string> labels, std::optional<int> count, bool demanded)
      : labels_(std::move(labels)), count_(count), demanded_(demanded) {}

  // For each leaf and the kind of its scores, the likeliest classes, or nothing if it holds no scores or class indices.
  // Throws BadInput.
  std::vector<std::optional<std::vector<RankedClass>>> rank(const Leaves& leaves,
                                                            const std::vector<Scores>& kinds) const;

 private:
  std::vector<std::string> labels_;
  std::optional<int> count_;
  bool demanded_;
};

}  // namespace mpsrun
