// Convolutions in one to three dimensions, plain and transposed.
#include "engine/mlx/module/handlers.h"
#include "engine/mlx/module/layer.h"
#include "engine/mlx/module/tf32.h"

namespace mpsrun::lowering {
namespace {

struct Geometry {
  Ints stride;
  Ints dilation;
  Ints reach;  // From a kernel's first tap to its last.
  int groups = 1;
};

Array plain_convolution(Call& call, Array x, const Geometry& geometry) {
  const size_t rank = geometry.reach.size();
  Ints padding(rank, 0);
  if (!call.is_text("padding")) {
    padding = call.integers("padding", rank);
  } else if (call.text("padding") == "same") {
    for (size_t i = 0; i < rank; ++i) {
      padding[i] = geometry.reach[i] / 2;
      // Some of Metal's kernels take the padding at the start for that at the end, and would read beyond the input.
      if (geometry.reach[i] % 2 == 1) x = mx::pad(x, {static_cast<int>(i) + 1}, {0}, {1}, call.scalar(0, x.dtype()));
    }
  }
  return mx::conv_general(x, call.channels_last(call.tensor("weight"), call.dtype()), geometry.stride, padding, padding,
                          geometry.dilation, Ints(), geometry.groups, false);
}

// It is a convolution, with a flipped kernel, of the input spread out by the stride.
Array transposed_convolution(Call& call, const Array& x, const Geometry& geometry) {
  const size_t rank = geometry.reach.size();
  const auto swap_channels = [&](const Array& weight) {
    const Array in_groups = mx::unflatten(weight, 0, {geometry.groups, -1});
    return mx::moveaxis(mx::flatten(mx::swapaxes(in_groups, 1, 2), 0, 1), 1, -1);
  };
  const Array weight = call.converted(call.tensor("weight"), call.dtype(),
                                      "transposed in groups of " + std::to_string(geometry.groups), swap_channels);
  const Ints padding = call.integers("padding", rank);
  const Ints extra = call.integers("output_padding", rank);
  Ints before(rank);
  Ints after(rank);
  for (size_t i = 0; i < rank; ++i) {
    refuse_unless(extra.at(i) < geometry.stride.at(i), "it pads one end of its result by more than a stride leaves");
    before[i] = std::max(geometry.reach[i] - padding.at(i), 0);
    after[i] = before[i] + extra.at(i);
  }
  Array result = mx::conv_general(x, weight, Ints(rank, 1), before, after, geometry.dilation, geometry.stride,
                                  geometry.groups, true);
  for (size_t i = 0; i < rank; ++i) {
    const int cut = std::max(padding[i] - geometry.reach[i], 0);
    result = sliced(result, static_cast<int>(i) + 1, cut, cut + call.shape()[i + 2]);
  }
  return result;
}

bool is_pointwise(Call& call, const Geometry& geometry) {
  const Ints zeros(geometry.reach.size(), 0);
  const bool has_padding = !call.is_text("padding") && call.integers("padding", zeros.size()) != zeros;
  return geometry.groups == 1 && geometry.reach == zeros && !has_padding;
}

// A product adds the bias itself, and MLX has kernels for more of its shapes.
Array pointwise_convolution(Call& call, Array x, const Geometry& geometry) {
  for (int axis = 1; axis <= std::ssize(geometry.stride); ++axis)
    x = sliced(x, axis, 0, x.shape(axis), geometry.stride[axis - 1]);
  return layer(call, x, mx::flatten(call.array("weight", call.dtype()), 1));
}

Array convolved(Call& call) {
  const std::vector<int64_t>& kernel = call.tensor("weight").shape;
  const Tensor& input = call.tensor("self");
  refuse_unless(is_floating(call.dtype()), "MLX convolves no integers");
  refuse_unless(input.shape.size() == kernel.size(), "its input has no batch dimension");
  const size_t rank = kernel.size() - 2;
  Geometry geometry{call.integers("stride", rank), call.integers("dilation", rank), Ints(rank), call.integer("groups")};
  for (size_t i = 0; i < rank; ++i) geometry.reach[i] = geometry.dilation.at(i) * static_cast<int>(kernel[i + 2] - 1);
  call.ignore({"output_padding"});
  const bool is_transposed = call.flag("transposed") || call.name().starts_with("conv_transpose");
  const Array x = call.channels_last(input, call.dtype());
  if (!is_transposed && is_pointwise(call, geometry)) return pointwise_convolution(call, x, geometry);
  const Array result = is_transposed ? transposed_convolution(call, x, geometry) : plain_convolution(call, x, geometry);
  return call.has("bias") ? result + call.array("bias", call.dtype()) : result;
}

Results convolve(Call& call) {
  const Array result = convolved(call);
  if (call.target().convolves_in_tf32) allow_tf32(result);
  return channels_last_result(result);
}

}  // namespace

void add_convolutions(Handlers& handlers) {
  handlers.add(
      "convolution _convolution _convolution_mode conv1d conv2d conv3d conv_transpose1d conv_transpose2d "
      "conv_transpose3d",
      convolve);
}

}  // namespace mpsrun::lowering
