#include "engine/mlx/module/index_bounds.h"

#include <algorithm>

#include "engine/mlx/module/constants.h"

namespace mpsrun::lowering {

std::optional<size_t> input_behind(Array array, const Arrays& inputs) {
  while (is_reshape(array)) array = Array(array.inputs().front());
  const auto input = std::ranges::find(inputs, array.id(), &Array::id);
  return input == inputs.end() ? std::nullopt : std::optional<size_t>(input - inputs.begin());
}

bool is_within(const IndexBounds& bounds, const Tensor& tensor, const void* elements) {
  const auto all_fit = [&](const auto* indices) {
    return std::all_of(indices, indices + element_count(tensor),
                       [&](int64_t index) { return bounds.lowest <= index && index <= bounds.highest; });
  };
  return tensor.dtype == Dtype::Int64 ? all_fit(static_cast<const int64_t*>(elements))
                                      : all_fit(static_cast<const int32_t*>(elements));
}

}  // namespace mpsrun::lowering
