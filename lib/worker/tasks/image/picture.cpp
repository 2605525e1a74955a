#include "tasks/image/picture.h"

#include "base/text.h"
#include "data/formats/image.h"
#include "data/inputs/media.h"

namespace mpsrun {
namespace {

// Channels first.
std::optional<at::Tensor> planes_in(const c10::IValue& value, const std::string& layout) {
  if (!value.isTensor() || value.toTensor().is_complex() || value.toTensor().numel() == 0) return std::nullopt;
  at::Tensor planes = value.toTensor();
  if (planes.dim() == 4) planes = planes.squeeze(0);
  if (planes.dim() != 3) return std::nullopt;
  if (layout.ends_with("hwc")) planes = planes.permute({2, 0, 1});
  return is_channel_count(planes.size(0)) ? std::optional(planes) : std::nullopt;
}

// Only a whole factor tells where the photo ends. A model that trims a border has none.
at::Tensor without_padding(const at::Tensor& planes, int64_t axis, int64_t own, int64_t padded) {
  const int64_t side = planes.size(axis);
  if (own == padded) return planes;
  if (side % padded != 0 && padded % side != 0)
    throw Error(ExitCode::BadInput,
                concat("the model turns a padded side of ", padded, " pixels into ", side,
                       ", so the padding cannot be cut off"),
                "Give a photo of a size that the model takes, or --resize it.");
  return planes.narrow(axis, 0, (own * side + padded - 1) / padded);
}

at::Tensor as_levels(const at::Tensor& planes, const ImageOptions& steps) {
  if (planes.scalar_type() == at::kBool) return planes.to(at::kByte).mul(255);
  if (!planes.is_floating_point()) return planes.clamp(0, 255).to(at::kByte);
  const at::Tensor levels = planes.to(at::kFloat, false, true);
  const int64_t channels = levels.size(0);
  for (int64_t i = 0; i < channels; ++i)
    levels[i].mul_(for_channel(steps.deviation, i, channels, 1)).add_(for_channel(steps.mean, i, channels, 0));
  return levels.mul_(255 / steps.pixel_max.value_or(1)).clamp_(0, 255).round_().to(at::kByte);
}

}  // namespace

std::optional<at::Tensor> picture_in(const Leaves& outputs, const Photo& photo) {
  Leaves images;
  for (const Leaf& leaf : outputs) {
    if (const auto planes = planes_in(leaf.value, photo.steps.layout)) images.push_back({leaf.name, *planes});
  }
  if (images.empty()) return std::nullopt;
  const std::string& name = images.front().name;
  const c10::IValue& image = images.front().value;
  if (images.size() > 1)
    throw Error(ExitCode::BadInput, concat("both ", name, " and ", images[1].name, " could be the picture"),
                "Export a model that returns one of them.");
  if (photo.is_in_bytes && image.toTensor().is_floating_point())
    throw Error(ExitCode::BadInput,
                concat("the model takes bytes and ", name, " is floating, so its white may be 1 or 255"),
                "Export a model that returns uint8. Without --task image, -o takes 1 for white.");
  at::Tensor planes = without_padding(image.toTensor(), 1, photo.input_height, photo.padded_height);
  planes = without_padding(planes, 2, photo.input_width, photo.padded_width);
  planes = about(name, [&] { return as_levels(planes, photo.steps); });
  return (photo.steps.color == "bgr" && planes.size(0) == 3 ? planes.flip(0) : planes).permute({1, 2, 0});
}

}  // namespace mpsrun
