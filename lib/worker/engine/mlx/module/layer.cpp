#include "engine/mlx/module/layer.h"

#include <utility>

#include "engine/mlx/module/devices.h"
#include "engine/mlx/module/handlers.h"
#include "engine/mlx/module/products.h"
#include "engine/mlx/module/spelled_attention.h"

namespace mpsrun::lowering {
namespace {

// Whether spelled attention reads one of its results, or a view of one.
bool feeds_spelled_attention(const Operation& operation, const Readers& readers) {
  return std::ranges::any_of(operation.results, [&](const Tensor& result) {
    return std::ranges::any_of(readers.of(result), [&](const Operation* reader) {
      if (reader == nullptr) return false;
      return all_handlers().is_view(*reader) ? feeds_spelled_attention(*reader, readers)
                                             : is_spelled_attention(*reader);
    });
  });
}

bool feeds_one_elementwise_operation(const Operation& operation, const Readers& readers) {
  const std::vector<const Operation*> all = readers.of(operation.results.front());
  return all.size() == 1 && all.front() != nullptr && all_handlers().is_elementwise(*all.front());
}

// On CUDA, a product would first repeat the column, in each call. That shows only in a small one.
Array bias_for_columns(Call& call, const Array& bias, int columns) {
  constexpr size_t most_bytes = size_t{2} << 20;
  if (!is_cuda(call.target()) || bias.nbytes() * columns > most_bytes) return mx::expand_dims(bias, -1);
  const auto repeat = [&](const Array& one) { return mx::repeat(mx::expand_dims(one, -1), columns, -1); };
  return call.converted(call.tensor("bias"), call.dtype(), std::to_string(columns) + " columns", repeat);
}

// Each head is then a whole matrix, which a product reads in place.
Array stored_by_columns(Call& call, const Array& x, const Array& weight, const std::optional<Array>& bias) {
  const Array columns = mx::swapaxes(x, -1, -2);
  const Array product =
      bias ? product_plus(bias_for_columns(call, *bias, x.shape(-2)), weight, columns) : mx::matmul(weight, columns);
  return mx::swapaxes(product, -1, -2);
}

// The bias fuses with the operation that follows, and so does the division of a mean, as in a squeeze-and-excite gate.
Array with_bare_product(Call& call, const Array& x, const Array& weight, const std::optional<Array>& bias) {
  const auto product_of = [&](const Array& row) { return linear(row, weight, std::nullopt); };
  const Array product = is_mean(call, x) ? product_of(x.inputs()[0]) / x.inputs()[1].inputs()[0] : product_of(x);
  return bias ? product + *bias : product;
}

}  // namespace

Array layer(Call& call, const Array& x, const Array& weight) {
  const std::optional<Array> bias = call.optional_array("bias", call.dtype());
  const bool is_usual = is_one_item(x) && weight.ndim() == 2 && (!bias || bias->ndim() == 1);
  if (!is_usual) return linear(x, weight, bias);
  // MLX's GPUs join the rows of an image into one product, and its CPU does not.
  if (x.ndim() == 4 && x.shape(1) > 1 && !call.target().is_gpu && !call.target().is_emulated)
    return mx::unflatten(linear(mx::flatten(x, 0, 2), weight, bias), 0, {1, x.shape(1), x.shape(2)});
  if (x.shape(-2) > 1 && feeds_spelled_attention(call.operation(), call.readers()))
    return stored_by_columns(call, x, weight, bias);
  // In half, the product would be rounded before its bias is added.
  const bool is_one_float32_row = std::cmp_equal(x.size(), x.shape(-1)) && x.dtype() == mx::float32;
  if (is_one_float32_row && feeds_one_elementwise_operation(call.operation(), call.readers()))
    return with_bare_product(call, x, weight, bias);
  return linear(x, weight, bias);
}

}  // namespace mpsrun::lowering
