#include "engine/mlx/module/products.h"

namespace mpsrun::lowering {

bool is_one_item(const Array& array) {
  return array.ndim() == 2 || (array.ndim() > 2 && array.ndim() <= 4 && array.shape(0) == 1);
}

Array product_plus(const Array& addend, const Array& first, const Array& second) {
  // For one column, Metal's kernel would step through the addend by the stride of its last axis.
  const bool gives_one_column = second.ndim() == 1 || second.shape(-1) == 1;
  return gives_one_column ? mx::matmul(first, second) + addend : mx::addmm(addend, first, second);
}

Array linear(const Array& x, const Array& weight, const std::optional<Array>& bias) {
  Array columns = mx::transpose(weight);
  // For weights of a lower rank, MLX would flatten x and unflatten the product, in each call.
  while (weight.ndim() == 2 && is_one_item(x) && columns.ndim() < x.ndim()) columns = mx::expand_dims(columns, 0);
  return bias ? product_plus(*bias, x, columns) : mx::matmul(x, columns);
}

}  // namespace mpsrun::lowering
