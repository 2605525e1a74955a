#include "engine/mlx/module/long_sums.h"

#include "engine/mlx/module/handlers.h"

namespace mpsrun::lowering {
namespace {

constexpr int terms_in_block = 256;

// It ends in zeros if it must.
Array in_blocks(Call& call, const Array& x, int axis) {
  const int missing = (terms_in_block - x.shape(axis) % terms_in_block) % terms_in_block;
  const Array filled = missing == 0 ? x : mx::pad(x, {axis}, {0}, {missing}, call.scalar(0, x.dtype()));
  return mx::unflatten(filled, axis, {-1, terms_in_block});
}

}  // namespace

bool is_long_sum(const Call& call, size_t terms) {
  constexpr size_t longest_run = 4096;
  // A GPU shares a sum among many threads.
  constexpr size_t fewest_threads = 128;
  return terms > longest_run * (call.target().is_gpu ? fewest_threads : 1);
}

Array sum_over(Call& call, const Array& x, Ints axes) {
  size_t terms = 1;
  for (int& axis : axes) {
    axis = axis_in(axis, x.ndim());
    terms *= x.shape(axis);
  }
  if (!is_floating(x.dtype()) || !is_long_sum(call, terms)) return mx::sum(x, axes, true);
  const auto longest = std::ranges::max_element(axes, {}, [&](int axis) { return x.shape(axis); });
  const int axis = *longest;
  if (is_long_sum(call, x.shape(axis))) return sum_over(call, mx::sum(in_blocks(call, x, axis), axis + 1), axes);
  axes.erase(longest);
  return sum_over(call, mx::sum(x, axis, true), axes);
}

Array running_sum(Call& call, const Array& x, int axis) {
  if (!is_floating(x.dtype()) || !is_long_sum(call, x.shape(axis))) return mx::cumsum(x, axis);
  const Array within = mx::cumsum(in_blocks(call, x, axis), axis + 1);
  const Array totals = running_sum(call, sliced(within, axis + 1, terms_in_block - 1, terms_in_block), axis);
  const Array before =
      mx::pad(sliced(totals, axis, 0, totals.shape(axis) - 1), {axis}, {1}, {0}, call.scalar(0, x.dtype()));
  return sliced(mx::flatten(within + before, axis, axis + 1), axis, 0, x.shape(axis));
}

}  // namespace mpsrun::lowering
