// Copies that join, repeat, pad and shuffle elements.
#include <algorithm>

#include "engine/mlx/module/handlers.h"

namespace mpsrun::lowering {
namespace {

// An empty part may have any rank.
Arrays parts_of(Call& call) {
  Arrays parts;
  for (const std::optional<Tensor>& part : call.tensors("tensors")) {
    if (std::ranges::count(item_of(part).shape, 0) == 0) parts.push_back(call.array(item_of(part), call.dtype()));
  }
  return parts;
}

Results concatenated(Call& call) {
  const int axis = axis_in(call.integer("dim"), call.shape().size());
  if (!call.follow_channels_last()) return mx::concatenate(parts_of(call), axis);
  return channels_last_result(mx::concatenate(parts_of(call), axis == 1 ? -1 : std::max(axis - 1, 0)));
}

Array with_constant_border(Call& call, const Array& x, int axis, int before, int after) {
  Array kept = sliced(x, axis, std::max(-before, 0), x.shape(axis) - std::max(-after, 0));
  refuse_unless(kept.size() > 0, "it cuts all of its input off");
  if (before <= 0 && after <= 0) return kept;
  const Array value = call.has("value") ? call.array("value", call.dtype()) : call.scalar(0, call.dtype());
  return mx::pad(kept, {axis}, {std::max(before, 0)}, {std::max(after, 0)}, value);
}

Array with_copied_border(Call& call, const Array& x, int axis, int before, int after, const std::string& mode) {
  refuse_unless(before >= 0 && after >= 0, "it both cuts and pads");
  const int size = x.shape(axis);
  Ints positions;
  for (int at = -before; at < size + after; ++at) {
    if (mode == "reflect") positions.push_back(size - 1 - std::abs(size - 1 - std::abs(at)));
    if (mode == "replicate") positions.push_back(std::clamp(at, 0, size - 1));
    if (mode == "circular") positions.push_back((at + size) % size);
  }
  return taken(call, x, axis, positions, {size + before + after});
}

// The amounts start at the last dimension.
Results padded(Call& call, const std::string& mode) {
  const Ints amounts = call.integers(call.has("pad") ? "pad" : "padding");
  const bool is_channels_last = call.follow_channels_last();
  Array x = call.array("self");
  const int last = static_cast<int>(x.ndim()) - 1;
  for (size_t i = 0; i + 1 < amounts.size(); i += 2) {
    if (amounts[i] == 0 && amounts[i + 1] == 0) continue;
    int axis = last - static_cast<int>(i / 2);
    if (is_channels_last) axis = axis == 1 ? last : std::max(axis - 1, 0);
    x = mode == "constant" ? with_constant_border(call, x, axis, amounts[i], amounts[i + 1])
                           : with_copied_border(call, x, axis, amounts[i], amounts[i + 1], mode);
  }
  call.ignore({"value"});
  return is_channels_last ? channels_last_result(x) : x;
}

Array rolled(Call& call) {
  const Ints shifts = call.integers("shifts");
  const Ints axes = call.integers("dims");
  return axes.empty() ? mx::roll(call.array("self"), shifts.at(0))
                      : mx::roll(with_a_dimension(call, call.dtype()), mx::Shape(shifts.begin(), shifts.end()), axes);
}

Array sliding_windows_of(Call& call) {
  const int axis = call.axis("dimension");
  const int size = call.integer("size");
  const Array x = call.array("self");
  refuse_unless(x.ndim() > 0, "its input has no dimensions");
  const int count = call.shape()[axis];
  const int step = call.integer("step");
  Ints positions(static_cast<size_t>(count) * size);
  for (int i = 0; i < count * size; ++i) positions[i] = i / size * step + i % size;
  return mx::moveaxis(taken(call, x, axis, positions, {count, size}), axis + 1, -1);
}

Array shuffled_pixels(Call& call) {
  const Array x = call.array("self");
  const int factor = call.integer("upscale_factor");
  return mx::transpose(mx::reshape(x, {-1, factor, factor, x.shape(-2), x.shape(-1)}), {0, 3, 1, 4, 2});
}

Array unshuffled_pixels(Call& call) {
  const Array x = call.array("self");
  const int factor = call.integer("downscale_factor");
  return mx::transpose(mx::reshape(x, {-1, x.shape(-2) / factor, factor, x.shape(-1) / factor, factor}),
                       {0, 2, 4, 1, 3});
}

}  // namespace

void add_movement(Handlers& handlers) {
  handlers.add("cat concat concatenate", concatenated);
  handlers.add("stack", [](Call& call) { return mx::stack(parts_of(call), call.integer("dim")); });
  handlers.add("repeat", [](Call& call) { return mx::tile(call.array("self"), call.integers("repeats")); });
  handlers.add("tile", [](Call& call) { return mx::tile(call.array("self"), call.integers("dims")); });
  handlers.add("repeat_interleave", [](Call& call) {
    call.ignore({"output_size"});
    const Array x = with_a_dimension(call, call.dtype());
    return call.has("dim") ? mx::repeat(x, call.integer("repeats"), call.axis("dim"))
                           : mx::repeat(x, call.integer("repeats"));
  });
  handlers.add("flip", [](Call& call) { return flipped(with_a_dimension(call, call.dtype()), call.integers("dims")); });
  handlers.add("roll", rolled);
  handlers.add("unfold", sliding_windows_of);
  handlers.add("tril", [](Call& call) { return mx::tril(call.array("self"), call.integer("diagonal")); });
  handlers.add("triu", [](Call& call) { return mx::triu(call.array("self"), call.integer("diagonal")); });
  handlers.add("pad", [](Call& call) { return padded(call, call.text("mode")); });
  handlers.add("constant_pad_nd", [](Call& call) { return padded(call, "constant"); });
  handlers.add("reflection_pad1d reflection_pad2d reflection_pad3d",
               [](Call& call) { return padded(call, "reflect"); });
  handlers.add("replication_pad1d replication_pad2d replication_pad3d",
               [](Call& call) { return padded(call, "replicate"); });
  handlers.add("pixel_shuffle", shuffled_pixels);
  handlers.add("pixel_unshuffle", unshuffled_pixels);
  handlers.add("channel_shuffle", [](Call& call) {
    return mx::swapaxes(mx::unflatten(call.array("self"), 1, {call.integer("groups"), -1}), 1, 2);
  });
}

}  // namespace mpsrun::lowering
