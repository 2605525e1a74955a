// Extremes with their positions, and sorting. To ATen, NaN is the extreme, and the first of equal values wins.
#include "engine/mlx/module/handlers.h"

namespace mpsrun::lowering {
namespace {

Array own_values(Call& call) {
  const Array x = mx::atleast_1d(call.array("self"));
  return x.dtype() == mx::bool_ ? mx::astype(x, mx::uint8) : x;
}

// The values and the positions.
Arrays extreme_of(Call& call, bool is_largest) {
  call.ignore({"keepdim"});
  const int axis = call.has("dim") ? call.axis("dim") : 0;
  const Array x = call.has("dim") ? own_values(call) : mx::flatten(own_values(call));
  const Array extreme = is_largest ? mx::max(x, axis, true) : mx::min(x, axis, true);
  return {extreme, mx::argmax(mx::astype(x == extreme || mx::isnan(x), mx::uint8), axis, true)};
}

Results max_or_min(Call& call, bool is_largest) {
  if (!call.has("other")) return extreme_of(call, is_largest);
  return is_largest ? mx::maximum(call.wide("self"), call.wide("other"))
                    : mx::minimum(call.wide("self"), call.wide("other"));
}

// MLX's sort ascends, is stable, and puts NaN last. So that of the reversed values, read backwards, descends stably.
Arrays sorted(Call& call, bool descends) {
  call.ignore({"stable", "sorted", "k"});
  const Array x = own_values(call);
  const int axis = call.axis("dim");
  Array order = mx::argsort(descends ? flipped(x, {axis}) : x, axis);
  if (descends) order = call.scalar(x.shape(axis) - 1, order.dtype()) - flipped(order, {axis});
  if (!call.shape().empty()) order = sliced(order, axis, 0, call.shape()[axis]);
  return {mx::take_along_axis(x, order, axis), order};
}

}  // namespace

void add_ordering(Handlers& handlers) {
  handlers.add("max", [](Call& call) { return max_or_min(call, true); });
  handlers.add("min", [](Call& call) { return max_or_min(call, false); });
  handlers.add("argmax", [](Call& call) { return extreme_of(call, true).back(); });
  handlers.add("argmin", [](Call& call) { return extreme_of(call, false).back(); });
  handlers.add("sort", [](Call& call) { return sorted(call, call.flag("descending")); });
  handlers.add("argsort", [](Call& call) { return sorted(call, call.flag("descending")).back(); });
  handlers.add("topk", [](Call& call) { return sorted(call, call.flag("largest")); });
}

}  // namespace mpsrun::lowering
