// Pooling, one axis after another. MLX has no operator for it.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <utility>

#include "engine/mlx/module/handlers.h"
#include "engine/mlx/module/long_sums.h"

namespace mpsrun::lowering {
namespace {

// The positions that one result covers along one axis.
struct Window {
  Ints positions;
  int divisor = 1;
};
using Windows = std::vector<Window>;

// "avg_pool2d" has 2.
size_t pooled_dimensions(const Call& call) {
  return static_cast<size_t>(call.name().at(call.name().find("pool") + 4) - '0');
}

Windows adaptive_windows(int size, int count) {
  Windows windows(count);
  for (int64_t i = 0; i < count; ++i) {
    Window& window = windows[i];
    for (int64_t at = i * size / count; at < ((i + 1) * size + count - 1) / count; ++at)
      window.positions.push_back(static_cast<int>(at));
    window.divisor = static_cast<int>(window.positions.size());
  }
  return windows;
}

struct Slide {
  int kernel = 1;
  int stride = 1;
  int padding = 0;
  int dilation = 1;
};

Slide slide_along(Call& call, size_t dimension) {
  const auto setting = [&](std::string_view name, int otherwise) {
    const Ints values = call.integers(name, pooled_dimensions(call));
    return values.empty() ? otherwise : values.at(dimension);
  };
  const int kernel = setting("kernel_size", 1);
  return {kernel, setting("stride", kernel), setting("padding", 0), setting("dilation", 1)};
}

Windows sliding_windows(Call& call, size_t dimension, int size, int count) {
  const auto [kernel, stride, padding, dilation] = slide_along(call, dimension);
  Windows windows(count);
  for (int i = 0; i < count; ++i) {
    Window& window = windows[i];
    const int start = i * stride - padding;
    for (int at = start; at < start + kernel * dilation; at += dilation) {
      if (at >= 0 && at < size) window.positions.push_back(at);
    }
    refuse_unless(!window.positions.empty(), "a window covers only padding");
    window.divisor = call.flag("count_include_pad") ? std::min(kernel, size + padding - start)
                                                    : static_cast<int>(window.positions.size());
  }
  return windows;
}

// Every window is made as wide as the widest, by repeating its first position. A sum leaves those repeats out.
Array pool_axis(Call& call, const Array& x, int axis, const Windows& windows, bool averages) {
  size_t width = 0;
  for (const Window& window : windows) width = std::max(width, window.positions.size());
  Ints positions;
  Ints counts_once;
  Ints divisors;
  for (const Window& window : windows) {
    for (size_t i = 0; i < width; ++i) {
      counts_once.push_back(i < window.positions.size() ? 1 : 0);
      positions.push_back(window.positions[counts_once.back() * i]);
    }
    divisors.push_back(window.divisor);
  }
  const mx::Shape shape{static_cast<int>(windows.size()), static_cast<int>(width)};
  const bool windows_tile_axis = std::ranges::equal(positions, std::views::iota(0, x.shape(axis)));
  Array gathered = windows_tile_axis ? mx::unflatten(x, axis, shape) : taken(call, x, axis, positions, shape);
  if (!averages) return mx::max(gathered, axis + 1);
  if (std::ranges::count(counts_once, 0) > 0) {
    mx::Shape mask_shape = along_axis(shape[0], axis, gathered.ndim());
    mask_shape[1] = shape[1];
    gathered = mx::where(call.constants().table(counts_once, mask_shape, mx::bool_), gathered, call.scalar(0));
  }
  return mx::squeeze(sum_over(call, gathered, {axis + 1}), axis + 1) /
         call.constants().table(divisors, along_axis(shape[0], axis, x.ndim()), mx::float32);
}

// MLX fuses a chain of about this length into one kernel.
constexpr int most_fused_taps = 9;

bool has_small_window(Call& call) {
  int64_t taps = 1;
  for (size_t i = 0; i < pooled_dimensions(call); ++i) taps *= slide_along(call, i).kernel;
  return taps <= most_fused_taps;
}

// The maximum of one view for each position in the window, which needs no gather.
Array largest_of_shifted_views(Call& call, const Array& x, const mx::Shape& counts) {
  std::vector<std::pair<int, int>> borders(x.ndim());
  for (size_t i = 0; i < counts.size(); ++i) {
    const auto [kernel, stride, padding, dilation] = slide_along(call, i);
    const int reach = (counts[i] - 1) * stride + (kernel - 1) * dilation + 1;
    borders[i + 1] = {padding, std::max(reach - padding - x.shape()[i + 1], 0)};
  }
  const bool needs_border = std::ranges::count(borders, std::pair(0, 0)) < std::ssize(borders);
  Arrays views{needs_border ? mx::pad(x, borders, call.scalar(-HUGE_VAL, x.dtype())) : x};
  for (size_t i = 0; i < counts.size(); ++i) {
    const auto [kernel, stride, padding, dilation] = slide_along(call, i);
    for (const Array& view : std::exchange(views, {})) {
      for (int start = 0; start < kernel * dilation; start += dilation)
        views.push_back(sliced(view, static_cast<int>(i) + 1, start, start + (counts[i] - 1) * stride + 1, stride));
    }
  }
  return std::accumulate(views.begin() + 1, views.end(), views.front(),
                         [](const Array& a, const Array& b) { return mx::maximum(a, b); });
}

Results pool(Call& call, bool is_adaptive, bool averages) {
  refuse_unless(is_floating(call.dtype()), "it pools integers");
  call.ignore({"ceil_mode", "output_size"});
  const Tensor& input = call.tensor("self");
  const size_t dimensions = pooled_dimensions(call);
  const bool has_batch = input.shape.size() == dimensions + 2;
  const mx::Dtype dtype = averages ? call.wide_dtype() : call.dtype();
  // Either way, the first pooled axis is 1.
  Array x = has_batch ? call.channels_last(input, dtype) : call.array(input, dtype);
  const mx::Shape shape = call.shape();
  const mx::Shape counts(shape.end() - static_cast<int>(dimensions), shape.end());
  if (has_batch && is_adaptive && averages && counts == mx::Shape(dimensions, 1)) {
    Ints axes(dimensions);
    std::iota(axes.begin(), axes.end(), 1);
    return channels_last_result(mean_over(call, x, axes));
  }
  if (has_batch && !is_adaptive && !averages && has_small_window(call))
    return channels_last_result(largest_of_shifted_views(call, x, counts));
  for (size_t i = 0; i < dimensions; ++i) {
    const int axis = static_cast<int>(i) + 1;
    const Windows windows =
        is_adaptive ? adaptive_windows(x.shape(axis), counts[i]) : sliding_windows(call, i, x.shape(axis), counts[i]);
    x = pool_axis(call, x, axis, windows, averages);
  }
  return has_batch ? channels_last_result(x) : x;
}

}  // namespace

void add_pooling(Handlers& handlers) {
  handlers.add(
      "max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices max_pool3d_with_indices",
      [](Call& call) { return pool(call, false, false); });
  handlers.add("avg_pool1d avg_pool2d avg_pool3d", [](Call& call) { return pool(call, false, true); });
  handlers.add("adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
               [](Call& call) { return pool(call, true, false); });
  handlers.add("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d",
               [](Call& call) { return pool(call, true, true); });
}

}  // namespace mpsrun::lowering
