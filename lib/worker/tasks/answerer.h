// Turns a call's outputs into what its task asks for: classes, objects, regions or a transcript.
#pragma once

#include "data/inputs/prepared.h"
#include "tasks/transcribe/windows.h"

namespace mpsrun {

struct Answered {
  std::vector<std::optional<std::vector<RankedClass>>> top;  // For each output.
  std::optional<TaskAnswer> answer{};
  std::function<std::string()> draw{};  // The answer over its photo, as a PNG. Null if there is nothing to draw.
};

inline std::optional<TaskAnswer> transcript_in(const Answered& answered) {
  return answered.answer && answered.answer->cues ? answered.answer : std::nullopt;
}

// For any thread. Its members throw BadInput.
class Answerer {
 public:
  // With the file of --labels, or else the model's labels.txt or labels.json.
  Answerer(LoadedModel& model, const std::string& labels_file, std::optional<int> top, const AnswerOptions& options);

  // Objects and regions need a photo, and a transcript a recording.
  Answered answer(const Leaves& outputs, const Prepared& inputs) const;

  WindowedAnswer answer_in_windows(const WindowedCall& windows) const;

  // Whether a flag or the file names the task.
  bool has_stated_task() const { return task_.task && !task_.is_guess; }

 private:
  bool detect(const Leaves& outputs, const Photo& photo, Answered& answered) const;
  bool segment(const Leaves& outputs, const Photo& photo, Answered& answered) const;
  bool transcribe(const Leaves& outputs, const Prepared& inputs, Answered& answered) const;
  std::vector<Scores> kinds_of_scores(const Leaves& outputs) const;
  Error misfit(const Leaves& outputs) const;

  ModelTask task_;
  std::vector<bool> from_sigmoid_;
  std::vector<std::string> labels_;
  std::optional<int> top_;
  bool must_rank_;
  double threshold_;
};

}  // namespace mpsrun
