// Resizing, one axis after another. Source positions are worked out in float32, as ATen does.
#include <algorithm>
#include <array>
#include <cmath>

#include "engine/mlx/module/handlers.h"

namespace mpsrun::lowering {
namespace {

enum class Filter : uint8_t { Nearest, NearestExact, Linear, Cubic };

struct Resize {
  int from = 0;
  int to = 0;
  float step = 1;  // In source pixels.
  bool aligns_corners = false;
};

Resize resize_of(Call& call, size_t dimension, size_t dimensions, int from, int to) {
  double factor = 0;
  if (call.has("scale_factors")) factor = call.numbers("scale_factors").at(dimension);
  constexpr std::array names{"scales_d", "scales_h", "scales_w"};
  factor = call.number_or(dimensions == 1 ? "scales" : names.at(names.size() - dimensions + dimension), factor);
  const bool aligns_corners = call.flag("align_corners");
  float step = factor > 0 ? static_cast<float>(1 / factor) : static_cast<float>(from) / static_cast<float>(to);
  if (aligns_corners) step = to > 1 ? static_cast<float>(from - 1) / static_cast<float>(to - 1) : 0;
  const bool is_shortcut = to == from || to == 2 * from;
  refuse_unless(!is_shortcut || aligns_corners || factor <= 0 || factor * from == to,
                "libtorch's kernels disagree about this scale factor");
  return {from, to, step, aligns_corners};
}

Array nearest_along(Call& call, const Array& x, int axis, const Resize& resize, float offset) {
  Ints positions;
  for (int i = 0; i < resize.to; ++i)
    positions.push_back(std::min(static_cast<int>((static_cast<float>(i) + offset) * resize.step), resize.from - 1));
  return taken(call, x, axis, positions, {resize.to});
}

// Keys's kernel, with ATen's coefficient.
float cubic_weight(float distance) {
  constexpr float a = -0.75F;
  return distance <= 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                       : ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

Array interpolated_along(Call& call, const Array& x, int axis, const Resize& resize, bool is_cubic) {
  std::optional<Array> sum;
  for (int tap = is_cubic ? -1 : 0; tap <= (is_cubic ? 2 : 1); ++tap) {
    Ints positions;
    std::vector<float> weights;
    for (int i = 0; i < resize.to; ++i) {
      const auto index = static_cast<float>(i);
      float source = resize.aligns_corners ? resize.step * index : resize.step * (index + 0.5F) - 0.5F;
      if (!is_cubic) source = std::max(source, 0.0F);
      const int left = std::min(static_cast<int>(std::floor(source)), resize.from - 1);
      const float distance = std::abs(std::min(source - static_cast<float>(left), 1.0F) - static_cast<float>(tap));
      positions.push_back(std::clamp(left + tap, 0, resize.from - 1));
      weights.push_back(is_cubic ? cubic_weight(distance) : 1 - distance);
    }
    const Array term = taken(call, x, axis, positions, {resize.to}) *
                       call.constants().table(weights, along_axis(resize.to, axis, x.ndim()), mx::float32);
    sum = sum ? *sum + term : term;
  }
  return sum.value_or(x);
}

Handler resizing_with(Filter filter) {
  return [filter](Call& call) {
    const bool is_nearest = filter == Filter::Nearest || filter == Filter::NearestExact;
    refuse_unless(is_nearest || is_floating(call.dtype()), "it interpolates integers");
    call.ignore({"output_size"});
    Array x = call.channels_last(call.tensor("self"), is_nearest ? call.dtype() : call.wide_dtype());
    const size_t dimensions = x.ndim() - 2;
    for (size_t i = 0; i < dimensions; ++i) {
      const int axis = static_cast<int>(i) + 1;
      const Resize resize = resize_of(call, i, dimensions, x.shape(axis), call.shape()[i + 2]);
      x = is_nearest ? nearest_along(call, x, axis, resize, filter == Filter::NearestExact ? 0.5F : 0)
                     : interpolated_along(call, x, axis, resize, filter == Filter::Cubic);
    }
    return channels_last_result(x);
  };
}

}  // namespace

void add_resizing(Handlers& handlers) {
  handlers.add("upsample_nearest1d upsample_nearest2d upsample_nearest3d", resizing_with(Filter::Nearest));
  handlers.add("_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
               resizing_with(Filter::NearestExact));
  handlers.add("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", resizing_with(Filter::Linear));
  handlers.add("upsample_bicubic2d", resizing_with(Filter::Cubic));
}

}  // namespace mpsrun::lowering
