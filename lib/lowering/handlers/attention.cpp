// Attention, with ATen's meaning for masks.
#include <mlx/fast.h>

#include <cmath>

#include "lowering/handlers.h"

namespace mpsrun::lowering {
namespace {

// Metal's kernel multiplies a mask by log2(e), which would take float32's lowest number to minus infinity.
constexpr double lowest_safe_mask = -2e38;

// MLX takes batch x heads x rows x columns.
Array in_heads(const Array& array) {
  refuse_unless(array.ndim() <= 4, "it has more than four dimensions");
  mx::Shape shape(4 - array.ndim(), 1);
  for (const int size : array.shape()) shape.push_back(size);
  return mx::reshape(array, shape);
}

// MLX's own causal mask ends at the last key, and ATen's starts at the first.
Array causal_mask(int rows, int keys) { return mx::tri(rows, keys, 0, mx::bool_); }

Array attend_under_mask(Call& call, const Arrays& operands, float scale, const Array& mask) {
  const mx::Dtype dtype = call.dtype();
  const bool is_additive = mask.dtype() != mx::bool_;
  const Array is_open = is_additive ? mask != call.scalar(-HUGE_VAL, dtype) : mask;
  const Array row_is_open = mx::any(is_open, -1, true);
  const Array zero = call.scalar(0, dtype);
  const Array weights = is_additive ? mx::maximum(mask, call.scalar(lowest_safe_mask, dtype)) : zero;
  // ATen gives zeros for a row that is masked as a whole. Opening it keeps any NaN of its operands.
  const Array closed = mx::where(row_is_open, call.scalar(-HUGE_VAL, dtype), zero);
  const Array result = mx::fast::scaled_dot_product_attention(operands[0], operands[1], operands[2], scale, -1, "array",
                                                              mx::where(is_open, weights, closed));
  return result * mx::astype(row_is_open, dtype);
}

Array attend(Call& call) {
  call.ignore({"enable_gqa"});
  refuse_unless(call.number("dropout_p") == 0, "it has dropout");
  Arrays operands;
  for (const char* name : {"query", "key", "value"}) operands.push_back(in_heads(call.array(name, call.dtype())));
  const auto scale = static_cast<float>(call.number_or("scale", 1 / std::sqrt(operands[0].shape(-1))));
  const int rows = operands[0].shape(-2);
  const int keys = operands[1].shape(-2);
  const bool is_causal = call.flag("is_causal");
  if (call.has("attn_mask")) {
    refuse_unless(!is_causal, "it has two masks");
    const bool is_bool = call.tensor("attn_mask").dtype == Dtype::Bool;
    return attend_under_mask(call, operands, scale,
                             in_heads(call.array("attn_mask", is_bool ? mx::bool_ : call.dtype())));
  }
  if (is_causal && rows != keys) return attend_under_mask(call, operands, scale, causal_mask(rows, keys));
  return mx::fast::scaled_dot_product_attention(operands[0], operands[1], operands[2], scale, -1,
                                                is_causal ? "causal" : "");
}

}  // namespace

void add_attention(Handlers& handlers) { handlers.add("scaled_dot_product_attention", attend); }

}  // namespace mpsrun::lowering
