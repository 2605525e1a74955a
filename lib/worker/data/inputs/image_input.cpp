#include <ATen/ops/_upsample_bicubic2d_aa.h>
#include <ATen/ops/_upsample_bilinear2d_aa.h>
#include <ATen/ops/_upsample_nearest_exact2d.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/full_like.h>

#include <cmath>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/formats/image.h"
#include "data/inputs/image_padding.h"
#include "data/inputs/media.h"

namespace mpsrun {
namespace {

constexpr int64_t imagenet_crop = 224;
constexpr int64_t imagenet_resize = 256;
// Classifiers of smaller images are trained on other data.
constexpr int64_t smallest_photo = 96;
constexpr int64_t detr_resize = 800;
constexpr int64_t detr_max_side = 1333;

std::string likely_layout(const std::vector<int64_t>& shape, bool alone) {
  if (shape.size() != 3 && shape.size() != 4) return alone ? "nchw" : "chw";
  const bool channels_last = is_channel_count(shape.back()) && !is_channel_count(shape[shape.size() - 3]);
  return concat(shape.size() == 4 ? "n" : "", channels_last ? "hwc" : "chw");
}

std::string likely_color(const std::string& given, int64_t channels) {
  if (channels == 4 && (given.empty() || given == "rgb")) return "rgba";
  if (!given.empty()) return given;
  return channels == 1 ? "gray" : "rgb";
}

// Fills in what the options leave unsaid. Returns whether ImageNet's normalisation was only a guess.
bool complete(ImageOptions& options, const TensorHint& hint, bool alone) {
  const std::vector<int64_t> shape = hint.likeliest_shape();
  if (options.layout.empty()) options.layout = likely_layout(shape, alone);
  const bool known = shape.size() == options.layout.size();
  const auto size_of = [&](char axis, int64_t usual) { return known ? shape[options.layout.find(axis)] : usual; };
  options.color = likely_color(options.color, size_of('c', 3));
  if (options.interpolation.empty()) options.interpolation = "bilinear";

  const bool guessing =
      (options.preset.empty() || options.preset == "auto") && (hint.feeds_classifier || hint.feeds_detr);
  const int64_t height = guessing ? size_of('h', imagenet_crop) : imagenet_crop;
  const int64_t width = guessing ? size_of('w', imagenet_crop) : imagenet_crop;
  const bool imagenet =
      options.preset == "imagenet" || (guessing && options.color == "rgb" && std::min(height, width) >= smallest_photo);
  if (options.resize.empty() && options.crop.empty()) {
    // A crop would hide objects.
    if (guessing && hint.feeds_detr && hint.traced_shape.empty()) {
      options.resize = {detr_resize};
      options.max_side = options.max_side.value_or(detr_max_side);
    } else if (imagenet && height == width && !(guessing && hint.feeds_detr)) {
      options.resize = {height * imagenet_resize / imagenet_crop};
      options.crop = {height};
    } else if (guessing && !hint.traced_shape.empty()) {
      options.resize = {height, width};
    }
  }
  if (!imagenet || hint.dtype == at::kByte || options.pixel_max || !options.mean.empty() || !options.deviation.empty())
    return false;
  options.mean = {0.485, 0.456, 0.406};
  options.deviation = {0.229, 0.224, 0.225};
  return guessing;
}

at::Tensor like(const at::Tensor& levels, const at::Tensor& pixels) {
  return pixels.is_floating_point() ? levels : levels.round().to(at::kByte);
}

// As Pillow's convert does: alpha is dropped, and grey is ITU-R 601 luma.
at::Tensor in_color(const at::Tensor& pixels, const std::string& color) {
  const bool has_alpha = pixels.size(2) % 2 == 0;
  at::Tensor colors = pixels.narrow(2, 0, pixels.size(2) - (has_alpha ? 1 : 0));
  at::Tensor rgb = colors.expand({-1, -1, 3});
  if (color == "rgb") return rgb;
  if (color == "bgr") return rgb.flip(2);
  if (color == "rgba")
    return at::cat({rgb, has_alpha ? pixels.narrow(2, -1, 1) : at::full_like(pixels.narrow(2, 0, 1), 255)}, 2);
  if (colors.size(2) == 1) return colors;
  return like(rgb.narrow(2, 0, 1).mul(0.299).add(rgb.narrow(2, 1, 1), 0.587).add(rgb.narrow(2, 2, 1), 0.114), pixels);
}

// As DPT's processor does.
std::vector<int64_t> sides_with_same_aspect(int64_t height, int64_t width, const ImageOptions& options) {
  const double of_height = static_cast<double>(options.resize.front()) / static_cast<double>(height);
  const double of_width = static_cast<double>(options.resize.back()) / static_cast<double>(width);
  const double scale = std::abs(1 - of_width) < std::abs(1 - of_height) ? of_width : of_height;
  const int64_t multiple = options.side_multiple.value_or(1);
  const auto scaled = [&](int64_t side) {
    return std::max<int64_t>(std::llrint(scale * static_cast<double>(side) / static_cast<double>(multiple)), 1) *
           multiple;
  };
  return {scaled(height), scaled(width)};
}

// As Hugging Face's processors round them.
std::vector<int64_t> sides_for_shorter(int64_t height, int64_t width, const ImageOptions& options) {
  const auto shorter = static_cast<double>(std::min(height, width));
  const auto longer = static_cast<double>(std::max(height, width));
  auto side = static_cast<double>(options.resize.front());
  if (options.max_side && longer / shorter * side > static_cast<double>(*options.max_side))
    side = static_cast<double>(*options.max_side) * shorter / longer;
  const int64_t short_side = std::max<int64_t>(std::llrint(side), 1);
  const auto long_side = static_cast<int64_t>(short_side == std::min(height, width) ? longer : side * longer / shorter);
  return height < width ? std::vector{short_side, long_side} : std::vector{long_side, short_side};
}

std::vector<int64_t> resized_sides(int64_t height, int64_t width, const ImageOptions& options) {
  if (options.resize.size() == 2)
    return options.keeps_aspect ? sides_with_same_aspect(height, width, options) : options.resize;
  std::vector<int64_t> sides =
      options.resize.empty() ? std::vector{height, width} : sides_for_shorter(height, width, options);
  if (const auto multiple = options.side_multiple) {
    for (int64_t& length : sides) length = std::max(length - length % *multiple, *multiple);
  }
  return sides;
}

// In 8 bits where the image is, as torchvision does, which is also the fast way.
at::Tensor resized(const at::Tensor& pixels, const std::vector<int64_t>& size, const std::string& interpolation) {
  require_within(Limit::ImagePixels, std::min<int64_t>(size[0], INT32_MAX) * std::min<int64_t>(size[1], INT32_MAX));
  const at::Tensor batch = pixels.contiguous().unsqueeze(0).permute({0, 3, 1, 2});
  const auto scaled = [&] {
    if (interpolation == "nearest") return at::_upsample_nearest_exact2d(batch, size);
    if (interpolation == "bicubic") return at::_upsample_bicubic2d_aa(batch, size, false).clamp(0, 255);
    return at::_upsample_bilinear2d_aa(batch, size, false);
  };
  return scaled().squeeze(0).permute({1, 2, 0});
}

// torchvision sends halves to the even number, and Hugging Face's processors round them down.
int64_t crop_start(int64_t side, int64_t kept, const ImageOptions& options) {
  return options.crop_rounding == "down" ? (side - kept) / 2 : std::lrint(static_cast<double>(side - kept) / 2);
}

at::Tensor cropped(at::Tensor pixels, const ImageOptions& options) {
  const std::vector<int64_t>& size = options.crop;
  if (pixels.size(0) < size.front() || pixels.size(1) < size.back()) {
    throw Error(ExitCode::BadInput,
                concat("an image of ", pixels.size(0), 'x', pixels.size(1), " is smaller than the crop"),
                "Add --resize.");
  }
  for (const auto& [axis, length] : {std::pair{0, size.front()}, {1, size.back()}})
    pixels = pixels.narrow(axis, crop_start(pixels.size(axis), length, options), length);
  return pixels;
}

Photo geometry_of(const at::Tensor& whole, const at::Tensor& scaled, const at::Tensor& kept,
                  const ImageOptions& options) {
  const auto in_photo = [&](int64_t axis, int64_t pixels) {
    return static_cast<double>(pixels * whole.size(axis)) / static_cast<double>(scaled.size(axis));
  };
  const auto start = [&](int64_t axis) {
    return in_photo(axis, crop_start(scaled.size(axis), kept.size(axis), options));
  };
  return {.height = whole.size(0),
          .width = whole.size(1),
          .seen = {start(1), start(0), in_photo(1, kept.size(1)), in_photo(0, kept.size(0))},
          .input_height = kept.size(0),
          .input_width = kept.size(1),
          .steps = options};
}

// Channels first.
at::Tensor normalised(const at::Tensor& pixels, const ImageOptions& options) {
  const int64_t channels = pixels.size(2);
  const at::Tensor planes = at::empty({channels, pixels.size(0), pixels.size(1)}).copy_(pixels.permute({2, 0, 1}));
  planes.div_(255 / options.pixel_max.value_or(1));
  for (int64_t i = 0; i < channels; ++i)
    planes[i].sub_(for_channel(options.mean, i, channels, 0)).div_(for_channel(options.deviation, i, channels, 1));
  return planes;
}

std::string listed(const std::vector<double>& values) {
  return join(texts_of(values, [](double value) { return format_number(value, 8); }), ",");
}

// As the flags that repeat it.
std::string describe(const Photo& photo) {
  const ImageOptions& options = photo.steps;
  std::string text = concat(photo.height, 'x', photo.width, " pixels, with --color ", options.color);
  if (!options.resize.empty())
    text += concat(" --resize ", format_shape(options.resize), " --interpolation ", options.interpolation);
  if (options.max_side) text += concat(" --max-side ", *options.max_side);
  if (options.keeps_aspect) text += " --keep-aspect yes";
  if (options.side_multiple) text += concat(" --side-multiple ", *options.side_multiple);
  if (!options.crop.empty()) text += " --crop " + format_shape(options.crop);
  if (!options.crop_rounding.empty()) text += " --crop-rounding " + options.crop_rounding;
  text += concat(" --pixel-max ", options.pixel_max.value_or(1));
  if (!options.mean.empty()) text += " --mean " + listed(options.mean);
  if (!options.deviation.empty()) text += " --std " + listed(options.deviation);
  const bool is_padded = photo.padded_height > photo.input_height || photo.padded_width > photo.input_width;
  return concat(text, " --layout ", options.layout,
                is_padded ? concat(", padded to ", photo.padded_height, 'x', photo.padded_width) : "");
}

}  // namespace

double for_channel(const std::vector<double>& values, int64_t channel, int64_t channels, double usual) {
  if (values.size() > 1 && std::ssize(values) != channels)
    throw Error(ExitCode::BadInput,
                concat("--mean and --std need one number, or one for each of ", count_of(channels, "channel")));
  return values.empty() ? usual : values[values.size() == 1 ? 0 : channel];
}

PreparedMedia prepare_image(const at::Tensor& pixels, ImageOptions options, const TensorHint& hint, bool alone) {
  const bool assumed = complete(options, hint, alone);
  const bool as_bytes =
      hint.dtype == at::kByte && !options.pixel_max && options.mean.empty() && options.deviation.empty();
  if (as_bytes) options.pixel_max = 255;
  at::Tensor image = in_color(pixels, options.color);
  if (!options.resize.empty() || options.side_multiple)
    image = resized(image, resized_sides(image.size(0), image.size(1), options), options.interpolation);
  const at::Tensor scaled = image;
  if (!options.crop.empty()) image = cropped(image, options);
  Photo photo = geometry_of(pixels, scaled, image, options);
  image = padded_image(image, options, hint);
  photo.is_in_bytes = as_bytes;
  photo.padded_height = image.size(0);
  photo.padded_width = image.size(1);
  image = normalised(image, options);
  if (as_bytes) image = image.round().to(at::kByte);
  if (hint.dtype && c10::isFloatingType(*hint.dtype)) image = image.to(*hint.dtype);
  if (options.layout.ends_with("hwc")) image = image.permute({1, 2, 0}).contiguous();
  return {options.layout.starts_with('n') ? image.unsqueeze(0) : image, describe(photo), assumed, std::nullopt, photo};
}

}  // namespace mpsrun
