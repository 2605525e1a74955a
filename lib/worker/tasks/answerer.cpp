#include "tasks/answerer.h"

#include "base/file.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/formats/image.h"
#include "data/tensor/dtype.h"
#include "tasks/classify/sigmoid_outputs.h"
#include "tasks/detect/detection.h"
#include "tasks/drawing.h"
#include "tasks/segment/segmentation.h"

namespace mpsrun {
namespace {

constexpr double usual_threshold = 0.5;
constexpr int usual_top = 5;

std::vector<std::string> labels_of(const LoadedModel& model, const std::string& file) {
  if (!file.empty()) {
    const std::string text = read_file(file, ExitCode::BadInput);
    return about(file, [&] { return parse_labels(text); });
  }
  std::vector<std::string> labels = model.parse_extra_file("labels.txt", parse_labels);
  return labels.empty() ? model.parse_extra_file("labels.json", parse_labels) : labels;
}

std::function<std::string()> drawing_over(const Photo& photo, const std::function<void(const at::Tensor&)>& draw) {
  return [file = photo.file, draw] {
    const at::Tensor pixels = in_rgb(decode_image(*file));
    draw(pixels);
    return encode_png(pixels);
  };
}

bool has_nan(const Leaves& outputs) {
  return std::ranges::any_of(outputs, [](const Leaf& leaf) {
    return leaf.value.isTensor() && leaf.value.toTensor().isnan().any().item<bool>();
  });
}

bool is_between_0_and_1(const c10::IValue& value) {
  if (!value.isTensor() || !value.toTensor().is_floating_point()) return false;
  const at::Tensor wide = value.toTensor().to(at::kFloat);
  return !wide.lt(0).logical_or(wide.gt(1)).any().item<bool>();
}

bool is_one_vector_for_each_input(const Leaves& outputs) {
  return std::ranges::any_of(
      outputs, [](const Leaf& leaf) { return leaf.value.isTensor() && leaf.value.toTensor().dim() <= 2; });
}

}  // namespace

Answerer::Answerer(LoadedModel& model, const std::string& labels_file, std::optional<int> top,
                   const AnswerOptions& options)
    : task_(task_of(model, options.task)),
      from_sigmoid_(outputs_from_sigmoid(model.graph())),
      labels_(labels_of(model, labels_file)),
      top_(options.task == Task::Classify ? top.value_or(usual_top) : top),
      must_rank_(top_ || !labels_file.empty()),
      threshold_(options.threshold.value_or(usual_threshold)) {
  if (options.threshold && task_.task != Task::Detect)
    throw Error(ExitCode::BadInput, "--threshold is for detections, and the model's task is not that",
                "Add --task detect.");
  if (task_.task == Task::Transcribe && labels_.empty())
    throw Error(ExitCode::BadInput, "a transcript needs the model's tokens", "Give its vocab.json with --labels.");
}

Error Answerer::misfit(const Leaves& outputs) const {
  static const std::map<Task, const char*> needs{
      {Task::Embed, "one vector for each input. mpsrun export adds a sentence model's own pooling"},
      {Task::Detect, "DETR's logits and boxes, or torchvision's boxes, labels and scores"},
      {Task::Segment, "1 x classes x height x width"},
      {Task::Transcribe, "a score for each of the labels in each frame"}};
  const Task task = task_.task.value_or(Task::Embed);
  const auto describe = [](const Leaf& leaf) {
    return concat(leaf.name, " is ", leaf.value.isTensor() ? describe_tensor(leaf.value.toTensor()) : "no tensor");
  };
  return {ExitCode::BadInput,
          concat("no output suits the task ", task_names.at(static_cast<size_t>(task)), ": ",
                 list_some(texts_of(outputs, describe))),
          concat("It needs ", needs.at(task), '.')};
}

bool Answerer::detect(const Leaves& outputs, const Photo& photo, Answered& answered) const {
  const auto detections = detections_in(outputs, photo, labels_, task_, threshold_);
  if (!detections) return false;
  answered.answer = TaskAnswer{.detections = detections};
  answered.draw = drawing_over(photo, [all = *detections](const at::Tensor& pixels) { draw_detections(pixels, all); });
  return true;
}

bool Answerer::segment(const Leaves& outputs, const Photo& photo, Answered& answered) const {
  const auto classes = classes_of_pixels(outputs, photo, labels_.size());
  if (!classes) return false;
  const std::vector<Segment> segments = segments_in(*classes, labels_);
  answered.answer = TaskAnswer{.segments = segments};
  answered.draw = drawing_over(
      photo, [map = *classes, segments](const at::Tensor& pixels) { draw_segments(pixels, map, segments); });
  return true;
}

bool Answerer::transcribe(const Leaves& outputs, const Prepared& inputs, Answered& answered) const {
  const std::optional<Leaf> found = scores_of_frames(outputs, labels_.size(), inputs.recording_rows);
  if (!found) return false;
  const at::Tensor& scores = found->value.toTensor();
  const double frames = std::max(1.0, static_cast<double>(scores.numel()) / static_cast<double>(labels_.size()));
  const double frame_seconds =
      task_.samples_per_frame ? static_cast<double>(*task_.samples_per_frame) / static_cast<double>(inputs.sample_rate)
                              : inputs.recording_seconds / frames;
  Transcript transcript(labels_, task_.spelling, frame_seconds);
  transcript.add(scores);
  transcript.take(true);
  answered.answer = transcript.answer();
  return true;
}

WindowedAnswer Answerer::answer_in_windows(const WindowedCall& windows) const {
  return transcribe_in_windows(windows, labels_, task_);
}

std::vector<Scores> Answerer::kinds_of_scores(const Leaves& outputs) const {
  std::vector<Scores> kinds(outputs.size(), task_.scores);
  if (task_.scores != Scores::Unstated) return kinds;
  // A list that is filled in a loop has more leaves than the graph shows.
  const bool are_paired = from_sigmoid_.size() == outputs.size();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool is_squashed = are_paired ? from_sigmoid_[i] : std::ranges::count(from_sigmoid_, true) > 0;
    if (is_squashed && is_between_0_and_1(outputs[i].value)) kinds[i] = Scores::AsGiven;
  }
  return kinds;
}

Answered Answerer::answer(const Leaves& outputs, const Prepared& inputs) const {
  const auto ranked = [&] {
    return Answered{Ranking(labels_, top_, must_rank_).rank(outputs, kinds_of_scores(outputs))};
  };
  const Task task = task_.task.value_or(Task::Classify);
  if (task == Task::Classify) return ranked();
  Answered answered{decltype(answered.top)(outputs.size())};
  if (task == Task::Embed) {
    if (!is_one_vector_for_each_input(outputs)) throw misfit(outputs);
    return answered;
  }
  const bool has_subject = task == Task::Transcribe ? inputs.has_recording : inputs.photo.has_value();
  if (!has_subject) return task_.is_guess ? ranked() : answered;
  // "Nothing was found" would be a wrong answer.
  if (has_nan(outputs) && has_stated_task())
    throw Error(ExitCode::BadInput, "the outputs hold NaN, so they give no answer",
                "If --dtype is the cause, add --repair.");
  const Photo photo = inputs.photo.value_or(Photo());
  if (task == Task::Transcribe && transcribe(outputs, inputs, answered)) return answered;
  if (task == Task::Segment && segment(outputs, photo, answered)) return answered;
  if (task == Task::Detect && !has_nan(outputs) && detect(outputs, photo, answered)) return answered;
  if (task_.is_guess) return ranked();
  throw misfit(outputs);
}

}  // namespace mpsrun
