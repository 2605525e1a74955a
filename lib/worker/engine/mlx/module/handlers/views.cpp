// What ATen does without a copy, and the casts and copies that keep every element in its place.
#include <algorithm>
#include <numeric>

#include "engine/mlx/module/handlers.h"

namespace mpsrun::lowering {
namespace {

Results reshaped(Call& call) {
  call.ignore_the_rest();
  const Tensor& input = call.tensor("self");
  refuse_unless(mlx_dtype(input.dtype) == call.dtype(), "it reads the bytes as another dtype");
  const mx::Shape shape = call.shape();
  // An image of one pixel is in both layouts. With its channels last, a gate fuses with the image that it scales.
  if (is_one_pixel(shape)) return channels_last_result(mx::reshape(call.array(input), channels_moved_last(shape)));
  const bool only_regroups_pixels =
      call.is_channels_last(input) && shape.size() > 2 && shape[0] == input.shape[0] && shape[1] == input.shape[1];
  if (!only_regroups_pixels) return call.array(input);
  return channels_last_result(mx::reshape(call.channels_last(input, call.dtype()), channels_moved_last(shape)));
}

Ints own_order(Call& call) {
  Ints order(call.tensor("self").shape.size());
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// Between a convolution and a layer that works on the channels, nothing moves.
Results permuted(Call& call, Ints order) {
  const Tensor& input = call.tensor("self");
  const int rank = static_cast<int>(order.size());
  for (int& axis : order) axis = axis_in(axis, rank);
  if (call.is_channels_last(input)) {
    for (int& axis : order) axis = axis == 1 ? rank - 1 : std::max(axis - 1, 0);
    const Array stored = call.channels_last(input, call.dtype());
    return std::ranges::is_sorted(order) ? stored : mx::transpose(stored, order);
  }
  Ints channels_second = own_order(call);
  if (rank > 2) std::rotate(channels_second.begin() + 1, channels_second.end() - 1, channels_second.end());
  if (rank > 2 && order == channels_second) return channels_last_result(call.array(input));
  return mx::transpose(call.array(input), order);
}

Results swapped(Call& call, int first, int second) {
  Ints order = own_order(call);
  if (order.size() > 1) std::swap(order[axis_in(first, order.size())], order[axis_in(second, order.size())]);
  return permuted(call, order);
}

Results moved(Call& call) {
  Ints rest = own_order(call);
  if (rest.empty()) return reshaped(call);
  const Ints sources = call.integers("source");
  const Ints destinations = call.integers("destination");
  Ints order(rest.size(), -1);
  for (size_t i = 0; i < sources.size(); ++i) {
    order[axis_in(destinations.at(i), order.size())] = axis_in(sources[i], order.size());
    std::erase(rest, axis_in(sources[i], order.size()));
  }
  for (const int axis : rest) *std::ranges::find(order, -1) = axis;
  return permuted(call, order);
}

// The result's shape says how many are taken.
Array stepped_from(Call& call, std::string_view start_name, int step) {
  const Array x = call.array("self");
  const int axis = call.axis("dim");
  const int given = call.has(start_name) ? call.integer(start_name) : 0;
  const int start = given < 0 ? std::max(given + x.shape(axis), 0) : given;
  const int count = call.shape().size() == x.ndim() ? call.shape()[axis] : 1;
  return sliced(x, axis, start, start + (count - 1) * step + 1, count > 1 ? step : 1);
}

Arrays pieces(Call& call) {
  const Array x = call.array("self");
  const int axis = call.axis("dim");
  call.ignore({"chunks", "sections", "split_size", "split_sizes"});
  Arrays all;
  for (int start = 0; all.size() < call.count();) {
    const mx::Shape shape = call.shape(all.size());
    const int size = shape.size() == x.ndim() ? shape[axis] : 1;
    all.push_back(sliced(x, axis, start, start + size));
    start += size;
  }
  return all;
}

}  // namespace

void add_views(Handlers& handlers) {
  handlers.add_view(
      "view view_as reshape reshape_as _unsafe_view view_copy flatten unflatten ravel squeeze unsqueeze squeeze_copy "
      "unsqueeze_copy atleast_1d atleast_2d atleast_3d",
      reshaped);
  handlers.add_elementwise(
      "to _to_copy type_as clone contiguous detach alias lift_fresh_copy positive cpu data resolve_conj "
      "resolve_neg expand expand_as expand_copy broadcast_to dropout feature_dropout alpha_dropout "
      "feature_alpha_dropout",
      [](Call& call) {
        call.ignore_the_rest();
        return call.array("self", call.dtype());
      });
  handlers.add_view("permute permute_copy", [](Call& call) { return permuted(call, call.integers("dims")); });
  handlers.add_view("transpose transpose_copy swapdims",
                    [](Call& call) { return swapped(call, call.integer("dim0"), call.integer("dim1")); });
  handlers.add_view("swapaxes", [](Call& call) { return swapped(call, call.integer("axis0"), call.integer("axis1")); });
  handlers.add_view("t t_copy mT", [](Call& call) { return swapped(call, -1, -2); });
  handlers.add_view("numpy_T", [](Call& call) { return mx::transpose(call.array("self")); });
  handlers.add_view("movedim moveaxis", moved);
  handlers.add_view("slice slice_copy narrow narrow_copy", [](Call& call) {
    call.ignore({"end", "length"});
    return stepped_from(call, "start", call.has("step") ? call.integer("step") : 1);
  });
  handlers.add_view("select select_copy", [](Call& call) { return stepped_from(call, "index", 1); });
  handlers.add_view(
      "split split_with_sizes split_with_sizes_copy unsafe_split chunk unsafe_chunk tensor_split unbind unbind_copy",
      pieces);
  handlers.add("diagonal diagonal_copy", [](Call& call) {
    return mx::diagonal(call.array("self"), call.integer("offset"), call.axis("dim1"), call.axis("dim2"));
  });
}

}  // namespace mpsrun::lowering
