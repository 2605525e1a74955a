#include "tasks/zero_shot/zero_shot.h"

#include <ATen/ops/cat.h>

#include "base/text.h"
#include "base/wording.h"
#include "tasks/arguments/arguments.h"
#include "tasks/arguments/several_calls.h"

namespace mpsrun {
namespace {

at::Tensor as_unit_rows(const at::Tensor& rows) {
  const at::Tensor wide = rows.to(at::kDouble);
  return wide.div(wide.square().sum(1, true).sqrt());
}

at::Tensor embedded_classes(const LoadedModel& model, const TextOptions& options, const Progress& progress) {
  const std::unique_ptr<LoadedModel> tower = model.load_program(TextTower::program, progress);
  InputOptions own;
  own.text.tokenizer = options.tokenizer;
  const InputContext context = input_context(*tower, own);
  progress.enter(Stage::Cpu);
  std::vector<at::Tensor> rows;
  for (const std::string& sentence : sentences_for_classes(options, "This is a photo of {}.")) {
    const Tokens tokens = context.text->tokens_of(parts_of({sentence}));
    if (tokens.uncut_length > tokens.ids.size())
      throw Error(ExitCode::BadInput, concat('\'', excerpt(sentence), "' is longer than the model's ",
                                             count_of(tokens.ids.size(), "token")));
    const Stack arguments = context.text->call_for(tokens.ids);
    tower->require_accepted(arguments);
    rows.push_back(tower->call(tower->module(), arguments, tower->source().executor()).at(0).value.toTensor());
  }
  return as_unit_rows(at::cat(rows));
}

}  // namespace

ZeroShot::ZeroShot(const LoadedModel& model, const ModelTask& task, const std::vector<std::string>& labels,
                   const TextOptions& options, const Progress& progress)
    : classes_(options.classes),
      scores_each_alone_(options.multi_label || classes_.size() == 1),
      tower_(task.text_tower),
      label_count_(std::ssize(labels)) {
  if (!tower_) {
    entailment_ =
        std::ranges::find_if(labels, [](const std::string& label) { return lowercase(label).starts_with("entail"); }) -
        labels.begin();
    if (entailment_ == label_count_ || label_count_ < 2 || task.task.value_or(Task::Classify) != Task::Classify)
      throw Error(ExitCode::BadInput, "--classes needs a classifier with the label entailment, or a model like CLIP",
                  "--labels FILE names the classes of a model's own outputs.");
    return;
  }
  if (!is_photo_tower(model))
    throw Error(ExitCode::BadInput, "this model ranks --classes for a photo, and not for a text");
  if (scores_each_alone_ && task.scores != Scores::Sigmoid)
    throw Error(ExitCode::BadInput, "this model scores classes only against each other",
                "Give two or more, without --multi-label.");
  scores_each_alone_ = task.scores == Scores::Sigmoid;
  embeddings_ = embedded_classes(model, options, progress);
}

Findings ZeroShot::findings() const {
  if (!tower_) return {};
  return {{FindingKind::ClassesOnCpu, Severity::Note, "the classes were embedded once, on the CPU"}};
}

at::Tensor ZeroShot::of_photos(const at::Tensor& embeddings) const {
  const TextTower tower = tower_.value_or(TextTower());
  const at::Tensor logits = as_unit_rows(embeddings).matmul(embeddings_.t()).mul(tower.scale).add(tower.bias);
  return scores_each_alone_ ? logits.sigmoid() : logits.softmax(1);
}

// As in transformers' pipeline, a class alone stands against the label at the other end, which is a contradiction.
at::Tensor ZeroShot::of_text(const at::Tensor& logits) const {
  const at::Tensor entailed = logits.select(1, entailment_);
  return (scores_each_alone_ ? entailed.sub(logits.select(1, entailment_ == 0 ? -1 : 0)).sigmoid()
                             : entailed.softmax(0))
      .unsqueeze(0);
}

at::Tensor ZeroShot::probabilities(const Leaves& outputs, const Prepared& inputs) const {
  if (!tower_ && !inputs.calls) throw Error(ExitCode::BadInput, "--classes needs a text", "Give one with --text.");
  const at::Tensor first =
      !outputs.empty() && outputs.front().value.isTensor() ? outputs.front().value.toTensor() : at::Tensor();
  const bool fits = first.defined() && (tower_ ? first.dim() == 2 && first.size(1) == embeddings_.size(1)
                                               : first.numel() == label_count_ * std::ssize(classes_));
  if (!fits)
    throw Error(ExitCode::BadInput, concat("the first output is no ", tower_ ? "embedding" : "score for each label"));
  return tower_ ? of_photos(first) : of_text(first.reshape({-1, label_count_}).to(at::kDouble));
}

}  // namespace mpsrun
