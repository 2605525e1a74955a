#include "tasks/detect/detection.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

constexpr int64_t box_numbers = 4;

// How far a detector that does not squash its boxes may leave 0 to 1. Pixels and logits go much further.
constexpr double box_slack = 0.5;

struct Candidates {
  at::Tensor corners;  // From 0 to 1 within the model's input.
  at::Tensor scores;
  at::Tensor classes;
};

// Of those that fit, the one that is named so, or else the first.
template <class Fits>
std::optional<at::Tensor> find_output(const Leaves& outputs, const char* name, const Fits& fits) {
  std::optional<at::Tensor> found;
  for (const Leaf& leaf : outputs) {
    if (!leaf.value.isTensor() || !fits(leaf.value.toTensor())) continue;
    if (contains(leaf.name, name)) return leaf.value.toTensor();
    if (!found) found = leaf.value.toTensor();
  }
  return found;
}

bool is_per_query(const at::Tensor& tensor) {
  return tensor.dim() == 3 && tensor.size(0) == 1 && tensor.is_floating_point();
}

// DETR's own name settles it. Otherwise the range does, since three classes and "no object" are four numbers too.
std::optional<at::Tensor> centred_boxes(const Leaves& outputs) {
  const auto has_form = [](const at::Tensor& tensor) { return is_per_query(tensor) && tensor.size(2) == box_numbers; };
  for (const auto& [name, value] : outputs) {
    if (name.ends_with("pred_boxes") && value.isTensor() && has_form(value.toTensor())) return value.toTensor();
  }
  const auto within = [&](double slack) {
    return find_output(outputs, "box", [&](const at::Tensor& tensor) {
      return has_form(tensor) && !tensor.lt(-slack).logical_or(tensor.gt(1 + slack)).any().item<bool>();
    });
  };
  const auto inside = within(0);
  return inside ? inside : within(box_slack);
}

std::optional<Candidates> in_detr_form(const Leaves& outputs, size_t label_count, const ModelTask& task) {
  const Scores scores = task.scores;
  const auto boxes = centred_boxes(outputs);
  if (!boxes) return std::nullopt;
  const auto logits = find_output(outputs, "logits", [&](const at::Tensor& tensor) {
    return is_per_query(tensor) && tensor.size(1) == boxes->size(1) &&
           tensor.size(2) > 1 - int{scores == Scores::Sigmoid} && !tensor.is_same(*boxes);
  });
  if (!logits) return std::nullopt;
  const at::Tensor wide = (*logits)[0].to(at::kDouble);
  const int64_t classes = wide.size(1);
  if (label_count > 0 && std::cmp_not_equal(label_count, classes) && std::cmp_not_equal(label_count, classes - 1))
    throw Error(ExitCode::BadInput, concat("there are ", count_of(label_count, "label"), ", and the model has ",
                                           classes - 1, " classes beside \"no object\""));
  const at::Tensor centres = (*boxes)[0].to(at::kDouble).narrow(1, 0, 2);
  const at::Tensor half_sizes = (*boxes)[0].to(at::kDouble).narrow(1, 2, 2).div(2);
  const at::Tensor corners = at::cat({centres.sub(half_sizes), centres.add(half_sizes)}, 1);
  if (scores == Scores::Sigmoid) {
    const auto [best, places] = wide.sigmoid().flatten().topk(std::min(task.most_detections, wide.numel()));
    return Candidates{corners.index_select(0, places.floor_divide(classes)), best, places.remainder(classes)};
  }
  const auto [best, indices] = wide.softmax(1).narrow(1, 0, classes - 1).max(1);
  return Candidates{corners, best, indices};
}

std::optional<Candidates> in_torchvision_form(const Leaves& outputs, const Photo& photo) {
  const auto boxes = find_output(outputs, "box", [](const at::Tensor& tensor) {
    return tensor.dim() == 2 && tensor.size(1) == box_numbers && tensor.is_floating_point();
  });
  if (!boxes) return std::nullopt;
  const auto is_per_box = [&](const at::Tensor& tensor) { return tensor.sizes() == boxes->size(0); };
  const auto scores = find_output(
      outputs, "score", [&](const at::Tensor& tensor) { return is_per_box(tensor) && tensor.is_floating_point(); });
  const auto classes = find_output(
      outputs, "label", [&](const at::Tensor& tensor) { return is_per_box(tensor) && !tensor.is_floating_point(); });
  if (!scores || !classes) return std::nullopt;
  const at::Tensor sizes = at::tensor({photo.input_width, photo.input_height, photo.input_width, photo.input_height});
  return Candidates{boxes->to(at::kDouble).div(sizes), scores->to(at::kDouble), classes->to(at::kLong)};
}

// Whole pixels, rounded towards zero as Hugging Face's pipeline does.
std::vector<int64_t> box_in_photo(const at::Tensor& corners, const Photo& photo, bool clips) {
  constexpr double farthest = INT32_MAX;
  std::vector<int64_t> box;
  for (int64_t i = 0; i < box_numbers; ++i) {
    const auto fraction = corners[i].nan_to_num().item<double>();
    const bool is_across = i % 2 == 0;
    const double pixel =
        is_across ? photo.seen.left + fraction * photo.seen.width : photo.seen.top + fraction * photo.seen.height;
    const auto side = static_cast<double>(is_across ? photo.width : photo.height);
    box.push_back(static_cast<int64_t>(clips ? std::clamp(pixel, 0.0, side) : std::clamp(pixel, -farthest, farthest)));
  }
  return box;
}

}  // namespace

std::optional<std::vector<Detection>> detections_in(const Leaves& outputs, const Photo& photo,
                                                    const std::vector<std::string>& labels, const ModelTask& task,
                                                    double threshold) {
  std::optional<Candidates> candidates = in_detr_form(outputs, labels.size(), task);
  if (!candidates) candidates = in_torchvision_form(outputs, photo);
  if (!candidates) return std::nullopt;
  std::vector<Detection> detections;
  for (int64_t i = 0; i < candidates->scores.size(0); ++i) {
    const auto score = candidates->scores[i].item<double>();
    const auto index = candidates->classes[i].item<int64_t>();
    if (score >= threshold)
      detections.push_back(
          {label_at(labels, index), index, score, box_in_photo(candidates->corners[i], photo, task.clips_boxes)});
  }
  std::ranges::stable_sort(detections, std::greater(), &Detection::score);
  return detections;
}

}  // namespace mpsrun
