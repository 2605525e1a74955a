// Reading an image at the positions of a grid.
#include "engine/mlx/module/handlers.h"

namespace mpsrun::lowering {
namespace {

// ATen's numbers for them.
constexpr int bilinear_mode = 0;
constexpr int nearest_mode = 1;
constexpr int zeros_padding = 0;
constexpr int border_padding = 1;

// From a grid's -1 to 1. At a border, NaN counts as 0.
Array in_pixels(Call& call, const Array& coordinate, int size) {
  const Array shifted = coordinate + call.scalar(1);
  Array pixel = call.flag("align_corners") ? shifted * call.scalar((size - 1) / 2.0)
                                           : shifted * call.scalar(size / 2.0) - call.scalar(0.5);
  if (call.integer("padding_mode") == zeros_padding) return pixel;
  return mx::minimum(mx::where(pixel > call.scalar(0), pixel, call.scalar(0)), call.scalar(size - 1));
}

// The rows and columns are whole numbers, one for each result. Outside the image is 0.
Array pixels_at(Call& call, const Array& images, const Array& row, const Array& column) {
  const Array zero = call.scalar(0);
  const Array is_inside =
      row >= zero && row < call.scalar(images.shape(1)) && column >= zero && column < call.scalar(images.shape(2));
  const auto index = [&](const Array& position) { return mx::astype(mx::where(is_inside, position, zero), mx::int32); };
  const Array positions = index(row) * call.scalar(images.shape(2), mx::int32) + index(column);
  const Array found = mx::take_along_axis(mx::flatten(images, 1, 2), mx::flatten(positions, 1, 2), 1);
  return mx::where(is_inside, mx::unflatten(found, 1, {row.shape(1), row.shape(2)}), zero);
}

Results sample_grid(Call& call) {
  const int mode = call.integer("interpolation_mode");
  refuse_unless(call.shape().size() == 4, "it samples a volume");
  refuse_unless(mode == bilinear_mode || mode == nearest_mode, "it is bicubic");
  refuse_unless(call.integer("padding_mode") <= border_padding, "it reflects at the border");
  const Array images = call.channels_last(call.tensor("input"), call.wide_dtype());
  const Array column = in_pixels(call, sliced(call.wide("grid"), 3, 0, 1), images.shape(2));
  const Array row = in_pixels(call, sliced(call.wide("grid"), 3, 1, 2), images.shape(1));
  if (mode == nearest_mode) return channels_last_result(pixels_at(call, images, mx::round(row), mx::round(column)));

  const Array one = call.scalar(1);
  const Array top = mx::floor(row);
  const Array left = mx::floor(column);
  const auto along_row = [&](const Array& whole_row) {
    return pixels_at(call, images, whole_row, left) * (one - (column - left)) +
           pixels_at(call, images, whole_row, left + one) * (column - left);
  };
  return channels_last_result(along_row(top) * (one - (row - top)) + along_row(top + one) * (row - top));
}

}  // namespace

void add_sampling(Handlers& handlers) { handlers.add("grid_sampler grid_sampler_2d", sample_grid); }

}  // namespace mpsrun::lowering
