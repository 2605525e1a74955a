// Matrix products in as few steps as MLX allows, for the handlers of several families.
#pragma once

#include <optional>

#include "engine/mlx/module/primitives.h"

namespace mpsrun::lowering {

// addend + first @ second
Array product_plus(const Array& addend, const Array& first, const Array& second);

// x @ weight.T + bias
Array linear(const Array& x, const Array& weight, const std::optional<Array>& bias);

// A matrix, or a batch of one with up to four dimensions. MLX sees its matrices as evenly spaced.
bool is_one_item(const Array& array);

}  // namespace mpsrun::lowering
