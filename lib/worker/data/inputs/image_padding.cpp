#include "data/inputs/image_padding.h"

#include <ATen/ops/arange.h>

#include "base/error.h"
#include "base/limits.h"

namespace mpsrun {
namespace {

// Further than any usual multiple. The size of the model's example is tried at any distance.
constexpr int64_t farthest_search = 1024;

using Sides = std::pair<int64_t, int64_t>;

std::optional<int64_t> least_side(int64_t start, int64_t step, int64_t example,
                                  const std::function<bool(int64_t)>& fits) {
  for (int64_t side = start; side <= std::max(start + farthest_search, example); side += step) {
    if (fits(side)) return side;
  }
  return std::nullopt;
}

Sides accepted_sides(const Sides& least, int64_t channels, const ImageOptions& options, const TensorHint& hint) {
  const std::string& layout = options.layout;
  const auto takes = [&](int64_t height, int64_t width) {
    const std::map<char, int64_t> sizes{{'n', 1}, {'c', channels}, {'h', height}, {'w', width}};
    std::vector<int64_t> shape;
    for (const char axis : layout) shape.push_back(sizes.at(axis));
    return hint.takes_shape(shape);
  };
  if (takes(least.first, least.second) || hint.traced_shape.size() != layout.size()) return least;
  const int64_t example_height = hint.traced_shape[layout.find('h')];
  const int64_t example_width = hint.traced_shape[layout.find('w')];
  const int64_t step = options.pad_multiple.value_or(1);
  const auto height =
      least_side(least.first, step, example_height, [&](int64_t side) { return takes(side, example_width); });
  const auto width =
      least_side(least.second, step, example_width, [&](int64_t side) { return height && takes(*height, side); });
  if (height && width) return {*height, *width};
  // The model may tie its sides together.
  const auto square = least_side(std::max(least.first, least.second), step, example_height,
                                 [&](int64_t side) { return takes(side, side); });
  return square ? Sides(*square, *square) : least;
}

at::Tensor mirrored(const at::Tensor& pixels, int64_t axis, int64_t length) {
  const int64_t side = pixels.size(axis);
  if (length == side) return pixels;
  const at::Tensor places = at::arange(length).remainder(2 * side);
  return pixels.index_select(axis, places.minimum(places.neg().add(2 * side - 1)));
}

}  // namespace

at::Tensor padded_image(const at::Tensor& pixels, const ImageOptions& options, const TensorHint& hint) {
  if (!hint.takes_shape) {
    if (!options.pad_multiple && !options.least_padding) return pixels;
    throw Error(ExitCode::BadInput,
                "--pad-multiple and --pad-least are for --task image, which cuts the padding off again");
  }
  const int64_t multiple = options.pad_multiple.value_or(1);
  const auto rounded_up = [&](int64_t side) {
    return (side + options.least_padding.value_or(0) + multiple - 1) / multiple * multiple;
  };
  const auto [height, width] =
      accepted_sides({rounded_up(pixels.size(0)), rounded_up(pixels.size(1))}, pixels.size(2), options, hint);
  require_within(Limit::ImagePixels, std::min<int64_t>(height, INT32_MAX) * std::min<int64_t>(width, INT32_MAX));
  return mirrored(mirrored(pixels, 0, height), 1, width);
}

}  // namespace mpsrun
