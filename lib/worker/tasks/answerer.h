// Turns a call's outputs into what its task asks for. Each task's own work is in a folder beside this file.
#pragma once

#include "tasks/transcribe/windows.h"
#include "tasks/zero_shot/zero_shot.h"

namespace mpsrun {

struct Answered {
  std::vector<std::optional<std::vector<RankedClass>>> top;  // For each output.
  std::optional<TaskAnswer> answer{};
  // The answer as a picture, or over its photo: uint8 of height x width x channels. Null if there is nothing to draw.
  std::function<at::Tensor()> draw{};

  // For a file, which has no `top`: with the likeliest labels, if an output is ranked.
  std::optional<TaskAnswer> whole_answer() const;
};

struct AnswerRequest {
  std::string labels_file;  // Empty for the model's labels.txt or labels.json.
  std::optional<int> top;
  AnswerOptions options;
  TextOptions text;
};

// For any thread. Its members throw BadInput.
class Answerer {
 public:
  Answerer(LoadedModel& model, const AnswerRequest& request, const Progress& progress);

  // Most tasks need a photo, a recording or a text among the inputs. The outputs of a text's several calls are joined.
  Answered answer(const Leaves& outputs, const Prepared& inputs) const;

  // The probabilities of --classes as the only output, or without that flag the outputs as they are.
  Leaves scores_of_classes(const Leaves& outputs, const Prepared& inputs) const;

  WindowedAnswer answer_in_windows(const WindowedCall& windows) const;

  // Whether a flag or the file names the task.
  bool has_stated_task() const { return task_.task && !task_.is_guess; }
  bool answers_with_picture() const { return task_.task == Task::Depth || task_.task == Task::Image; }
  Findings findings() const { return zero_shot_ ? zero_shot_->findings() : Findings(); }

 private:
  Answered classify(const Leaves& outputs, const Prepared& inputs) const;
  bool has_subject(const Prepared& inputs) const;
  bool add_answer(const Leaves& outputs, const Prepared& inputs, Answered& answered) const;
  bool detect(const Leaves& outputs, const Photo& photo, Answered& answered) const;
  bool segment(const Leaves& outputs, const Photo& photo, Answered& answered) const;
  bool transcribe(const Leaves& outputs, const Prepared& inputs, Answered& answered) const;
  bool find_in_text(const Leaves& outputs, const TextCalls& calls, Answered& answered) const;
  std::vector<Scores> kinds_of_scores(const Leaves& outputs) const;
  Error misfit(const Leaves& outputs) const;

  ModelTask task_;
  std::vector<bool> from_sigmoid_;
  std::vector<std::string> labels_;
  std::optional<int> top_;
  bool must_rank_;
  double threshold_;
  bool needs_text_;
  std::optional<ZeroShot> zero_shot_;
};

}  // namespace mpsrun
