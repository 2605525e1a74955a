// Scores the classes of --classes: for a text through an entailment model, or for a photo through one like CLIP.
#pragma once

#include "data/inputs/prepared.h"
#include "tasks/labels.h"

namespace mpsrun {

// For any thread. Its members throw BadInput.
class ZeroShot {
 public:
  // `labels` are the model's own. A text tower embeds the classes here, on the CPU.
  ZeroShot(const LoadedModel& model, const ModelTask& task, const std::vector<std::string>& labels,
           const TextOptions& options, const Progress& progress);

  // From the first output, as a row of probabilities for each input.
  at::Tensor probabilities(const Leaves& outputs, const Prepared& inputs) const;

  const std::vector<std::string>& classes() const { return classes_; }
  Findings findings() const;

 private:
  at::Tensor of_photos(const at::Tensor& embeddings) const;
  at::Tensor of_text(const at::Tensor& logits) const;

  std::vector<std::string> classes_;
  bool scores_each_alone_;
  std::optional<TextTower> tower_;
  at::Tensor embeddings_;  // Of the classes, as rows of length 1.
  int64_t label_count_;
  int64_t entailment_ = 0;  // That label's index.
};

}  // namespace mpsrun
