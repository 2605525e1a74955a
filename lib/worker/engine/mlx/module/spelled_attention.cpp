#include "engine/mlx/module/spelled_attention.h"

#include <mlx/fast.h>

#include <cmath>

namespace mpsrun::lowering {
namespace {

Array with_matrices_transposed(const Array& array) { return mx::swapaxes(array, -1, -2); }

// The heads that share their keys become one head with all of their rows. `array` broadcasts against the query's rows.
Array in_shared_heads(const Array& array, const AttentionOperands& operands) {
  const int heads = operands.query.shape(1);
  const int rows = operands.query.shape(2);
  const int sharers = heads / operands.key.shape(1);
  const bool is_one_row_for_all = array.shape(1) == 1 && array.shape(2) == 1;
  if (sharers == 1 || is_one_row_for_all) return array;
  const mx::Shape in_full{1, array.shape(1) == 1 ? sharers : heads, rows, array.shape(3)};
  return mx::reshape(mx::broadcast_to(array, in_full), {1, -1, sharers * rows, array.shape(3)});
}

}  // namespace

Array in_heads(const Array& array) {
  refuse_unless(array.ndim() <= 4, "it has more than four dimensions");
  mx::Shape shape(4 - array.ndim(), 1);
  for (const int size : array.shape()) shape.push_back(size);
  return mx::reshape(array, shape);
}

bool is_spelled_attention(const Operation& operation) {
  if (operation.name != "scaled_dot_product_attention") return false;
  const std::vector<Tensor> tensors = operands_of(operation);
  const auto operand = [&](size_t position) { return in_heads(placeholder_for(tensors.at(position))); };
  const Array key = operand(1);
  // For one key, the scores would be a product of one column.
  if (key.shape(0) != 1 || key.shape(2) == 1) return false;
  const Array by_mlx = mx::fast::scaled_dot_product_attention(operand(0), key, operand(2), 1, -1);
  return std::ranges::count(primitives_towards({by_mlx}), "Softmax", maker_of) > 0;
}

Array spelled_attention(Call& call, const AttentionOperands& operands, float scale, const std::optional<Array>& mask,
                        bool is_causal) {
  const auto& [query, key, value] = operands;
  const int keys = key.shape(2);
  // Only a product with an addend takes a scale.
  const Array addend = mask ? in_shared_heads(*mask, operands) : mx::zeros({keys}, query.dtype());
  Array scores = mx::addmm(addend, in_shared_heads(query, operands), with_matrices_transposed(key), scale);
  if (is_causal) {
    const Array is_open = in_shared_heads(in_heads(mx::tri(query.shape(2), keys, 0, mx::bool_)), operands);
    scores = mx::where(is_open, scores, call.scalar(-HUGE_VAL, scores.dtype()));
  }
  const Array weights = mx::softmax(scores, -1, true);
  const bool shares_heads = key.shape(1) != query.shape(1);
  if (shares_heads) return mx::reshape(mx::matmul(weights, value), {1, query.shape(1), query.shape(2), -1});
  return with_matrices_transposed(mx::matmul(with_matrices_transposed(value), with_matrices_transposed(weights)));
}

}  // namespace mpsrun::lowering
