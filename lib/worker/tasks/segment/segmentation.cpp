#include "tasks/segment/segmentation.h"

#include <ATen/ops/full.h>
#include <ATen/ops/upsample_bilinear2d.h>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

// One class at a time, since all of them at the size of a photo can be gigabytes.
at::Tensor likeliest_classes(const at::Tensor& logits, int64_t height, int64_t width) {
  const auto scaled = [&](int64_t index) {
    return at::upsample_bilinear2d(logits.narrow(1, index, 1).to(at::kFloat), {height, width}, false)[0][0];
  };
  at::Tensor best = scaled(0);
  if (logits.size(1) == 1) return best.gt(0).to(at::kInt);
  at::Tensor classes = best.new_zeros(best.sizes(), at::kInt);
  for (int64_t index = 1; index < logits.size(1); ++index) {
    const at::Tensor scores = scaled(index);
    classes.masked_fill_(scores.gt(best), index);
    best.clamp_min_(scores);
  }
  return classes;
}

}  // namespace

std::optional<at::Tensor> classes_of_pixels(const Leaves& outputs, const Photo& photo, size_t label_count) {
  const auto is_map = [](const at::Tensor& tensor) {
    return tensor.dim() == 4 && tensor.size(0) == 1 && tensor.numel() > 0 && tensor.is_floating_point();
  };
  const auto found = std::ranges::find_if(
      outputs, [&](const Leaf& leaf) { return leaf.value.isTensor() && is_map(leaf.value.toTensor()); });
  if (found == outputs.end()) return std::nullopt;
  const at::Tensor& logits = found->value.toTensor();
  if (label_count > 0 && std::cmp_not_equal(label_count, std::max<int64_t>(logits.size(1), 2)))
    throw Error(ExitCode::BadInput, concat("there are ", count_of(label_count, "label"), ", and ", found->name, " has ",
                                           logits.size(1), " classes"));
  const auto [top, bottom, left, right] = photo.seen.edges();
  at::Tensor classes = at::full({photo.height, photo.width}, unseen_class, at::kInt);
  const at::Tensor part = classes.slice(0, top, bottom).slice(1, left, right);
  if (part.numel() > 0) part.copy_(likeliest_classes(logits, part.size(0), part.size(1)));
  return classes;
}

std::vector<Segment> segments_in(const at::Tensor& classes, const std::vector<std::string>& labels) {
  const at::Tensor counts = classes.flatten().sub(unseen_class).bincount().slice(0, -unseen_class);
  std::vector<Segment> segments;
  for (int64_t index = 0; index < counts.size(0); ++index) {
    const double share = counts[index].item<double>() / static_cast<double>(classes.numel());
    if (share > 0) segments.push_back({label_at(labels, index), index, share});
  }
  std::ranges::stable_sort(segments, std::greater(), &Segment::share);
  return segments;
}

}  // namespace mpsrun
