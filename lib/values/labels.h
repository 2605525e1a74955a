// The names of a classifier's classes, and its likeliest ones.
#pragma once

#include "formats/nested.h"
#include "protocol/report.h"

namespace mpsrun {

// One label a line, a JSON array, or a JSON object by index such as a config.json's id2label. Throws BadInput.
std::vector<std::string> parse_labels(std::string_view text);

class Ranking {
 public:
  // Ranks nothing if there are no labels and no count. `demanded` labels must fit an output.
  Ranking(std::vector<std::string> labels, std::optional<int> count, bool demanded)
      : labels_(std::move(labels)), count_(count), demanded_(demanded) {}

  // For each leaf, its likeliest classes, or nothing if it holds no scores or class indices. Throws BadInput.
  std::vector<std::optional<std::vector<RankedClass>>> rank(const Leaves& leaves) const;

 private:
  std::vector<std::string> labels_;
  std::optional<int> count_;
  bool demanded_;
};

}  // namespace mpsrun
