// Questions about MLX's own graph, in which an array that is not yet evaluated knows the primitive that makes it.
#pragma once

#include <mlx/ops.h>

#include <string_view>

namespace mpsrun::lowering {

namespace mx = mlx::core;
using Array = mx::array;
using Arrays = std::vector<Array>;

// The name of its primitive. Empty for an input or a constant.
std::string_view maker_of(const Array& array);

// Its result is always in row-major order.
bool is_product(const Array& primitive);

// It writes into its first operand if nothing else holds that, and keeps its order.
bool is_update(const Array& primitive);

bool is_reshape(const Array& primitive);
bool is_view(const Array& primitive);

// MLX's own flip is a view with negative strides, which Metal's kernels have often read wrongly.
inline Array flipped(const Array& array, const std::vector<int>& axes) { return mx::contiguous(mx::flip(array, axes)); }

// One result of each primitive that these arrays still need, after those that it reads.
Arrays primitives_towards(const Arrays& results);

// Evaluates what depends on none of `inputs`, and gives the primitives that are left. In each call, MLX's compiled
// function would look every weight up, and make its views again.
Arrays primitives_after_folding(const Arrays& inputs, const Arrays& results);

}  // namespace mpsrun::lowering
