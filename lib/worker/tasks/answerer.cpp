#include "tasks/answerer.h"

#include "base/file.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/formats/image.h"
#include "data/tensor/dtype.h"
#include "protocol/answer_words.h"
#include "tasks/classify/sigmoid_outputs.h"
#include "tasks/depth/depth.h"
#include "tasks/detect/detection.h"
#include "tasks/drawing.h"
#include "tasks/embed/embedding.h"
#include "tasks/entities/entities.h"
#include "tasks/image/picture.h"
#include "tasks/question/question.h"
#include "tasks/rerank/relevance.h"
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

std::function<at::Tensor()> drawing_over(const Photo& photo, const std::function<void(const at::Tensor&)>& draw) {
  return [file = photo.file, draw] {
    at::Tensor pixels = in_rgb(decode_image(*file));
    draw(pixels);
    return pixels;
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

// "Nothing was found" would be a wrong answer.
void require_no_nan(const Leaves& outputs) {
  if (has_nan(outputs))
    throw Error(ExitCode::BadInput, "the outputs hold NaN, so they give no answer",
                "If --dtype is the cause, add --repair.");
}

bool estimate_depth(const Leaves& outputs, const Photo& photo, Answered& answered) {
  const std::optional<at::Tensor> depths = depths_in(outputs, photo);
  if (!depths) return false;
  if (!depths->isfinite().all().item<bool>())
    throw Error(ExitCode::BadInput, "a depth is infinite, so its picture has no scale");
  answered.answer = TaskAnswer{.picture = PictureSize{photo.height, photo.width}, .depth = range_of_depths(*depths)};
  answered.draw = [map = *depths, photo] { return picture_of_depths(map, photo); };
  return true;
}

bool make_picture(const Leaves& outputs, const Photo& photo, Answered& answered) {
  const std::optional<at::Tensor> picture = picture_in(outputs, photo);
  if (!picture) return false;
  answered.answer = TaskAnswer{.picture = PictureSize{picture->size(0), picture->size(1)}};
  answered.draw = [pixels = *picture] { return pixels; };
  return true;
}

}  // namespace

std::optional<TaskAnswer> Answered::whole_answer() const {
  if (answer) return answer;
  for (const auto& ranked : top) {
    if (ranked) return TaskAnswer{.labels = top_labels_of(*ranked)};
  }
  return std::nullopt;
}

Answerer::Answerer(LoadedModel& model, const AnswerRequest& request, const Progress& progress)
    : task_(task_of(model, request.options.task)),
      from_sigmoid_(outputs_from_sigmoid(model.graph())),
      labels_(labels_of(model, request.labels_file)),
      top_(request.options.task == Task::Classify && request.text.classes.empty() ? request.top.value_or(usual_top)
                                                                                  : request.top),
      must_rank_(top_ || !request.labels_file.empty()),
      threshold_(request.options.threshold.value_or(usual_threshold)),
      needs_text_(request.options.needs_text) {
  if (task_.task == Task::Entities && labels_.empty())
    throw Error(ExitCode::BadInput, "entities need the model's labels", "Give its config.json with --labels.");
  if (!request.text.classes.empty()) zero_shot_.emplace(model, task_, labels_, request.text, progress);
  if (request.options.threshold && task_.task != Task::Detect)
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
      {Task::Transcribe, "a score for each of the labels in each frame"},
      {Task::Entities, "a score for each of the labels at each token"},
      {Task::Question, "a score for the start and one for the end at each token"},
      {Task::Depth, "one map of height x width"},
      {Task::Image, "one image of 1, 3 or 4 channels, in the layout of the input"}};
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

bool Answerer::find_in_text(const Leaves& outputs, const TextCalls& calls, Answered& answered) const {
  if (!calls.windows) return false;
  if (task_.task == Task::Question) {
    answered.answer = answer_to_question(outputs, calls, *calls.windows);
  } else if (const auto entities = entities_in(outputs, calls, *calls.windows, labels_)) {
    answered.answer = TaskAnswer{.entities = entities};
  }
  return answered.answer.has_value();
}

Leaves Answerer::scores_of_classes(const Leaves& outputs, const Prepared& inputs) const {
  return zero_shot_ ? Leaves{{"classes", zero_shot_->probabilities(outputs, inputs)}} : outputs;
}

Answered Answerer::classify(const Leaves& outputs, const Prepared& inputs) const {
  if (zero_shot_) {
    const Leaves scores = scores_of_classes(outputs, inputs);
    require_no_nan(scores);
    Answered answered{Ranking(zero_shot_->classes(), top_.value_or(INT32_MAX), true).rank(scores, {Scores::AsGiven})};
    answered.top.resize(outputs.size());
    return answered;
  }
  Answered answered{Ranking(labels_, top_, must_rank_).rank(outputs, kinds_of_scores(outputs))};
  if (const std::optional<double> score = relevance_in(outputs, inputs)) answered.answer = TaskAnswer{.score = score};
  return answered;
}

bool Answerer::has_subject(const Prepared& inputs) const {
  if (task_.task == Task::Entities || task_.task == Task::Question) return inputs.calls != nullptr;
  return task_.task == Task::Transcribe ? inputs.has_recording : inputs.photo.has_value();
}

bool Answerer::add_answer(const Leaves& outputs, const Prepared& inputs, Answered& answered) const {
  if (inputs.calls) return find_in_text(outputs, *inputs.calls, answered);
  if (task_.task == Task::Transcribe) return transcribe(outputs, inputs, answered);
  const Photo photo = inputs.photo.value_or(Photo());
  if (task_.task == Task::Segment) return segment(outputs, photo, answered);
  if (task_.task == Task::Depth) return estimate_depth(outputs, photo, answered);
  if (task_.task == Task::Image) return make_picture(outputs, photo, answered);
  return !has_nan(outputs) && detect(outputs, photo, answered);
}

Answered Answerer::answer(const Leaves& outputs, const Prepared& inputs) const {
  if (zero_shot_ || task_.task.value_or(Task::Classify) == Task::Classify) return classify(outputs, inputs);
  Answered answered{decltype(answered.top)(outputs.size())};
  if (task_.task == Task::Embed) {
    const std::optional<at::Tensor> embeddings = embeddings_in(outputs);
    if (!embeddings) throw misfit(outputs);
    if (needs_text_) answered.answer = TaskAnswer{.text = text_of_embeddings(*embeddings)};
    return answered;
  }
  if (!has_subject(inputs)) return task_.is_guess ? classify(outputs, inputs) : answered;
  if (has_stated_task()) require_no_nan(outputs);
  if (add_answer(outputs, inputs, answered)) return answered;
  if (task_.is_guess) return classify(outputs, inputs);
  throw misfit(outputs);
}

}  // namespace mpsrun
