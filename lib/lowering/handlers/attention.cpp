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

// A mask in both of its forms.
struct Mask {
  Array is_open;
  Array weights;  // For the keys that are open.
};

// MLX's own causal mask ends at the last key, and ATen's starts at the first.
Mask causal_mask(Call& call, int rows, int keys) {
  return {mx::tri(rows, keys, 0, mx::bool_), call.scalar(0, call.dtype())};
}

Mask given_mask(Call& call) {
  const mx::Dtype dtype = call.dtype();
  if (call.tensor("attn_mask").dtype == Dtype::Bool) return {in_heads(call.array("attn_mask")), call.scalar(0, dtype)};
  const Array mask = in_heads(call.array("attn_mask", dtype));
  return {mask != call.scalar(-HUGE_VAL, dtype), mx::maximum(mask, call.scalar(lowest_safe_mask, dtype))};
}

Array attend_under(const Mask& mask, const Array& closed_weight, const Arrays& operands, float scale) {
  return mx::fast::scaled_dot_product_attention(operands[0], operands[1], operands[2], scale, -1, "array",
                                                mx::where(mask.is_open, mask.weights, closed_weight));
}

Array attend_under_given_mask(Call& call, const Arrays& operands, float scale) {
  const Mask mask = given_mask(call);
  const Array closed = call.scalar(-HUGE_VAL, call.dtype());
  const Array row_is_open = mx::any(mask.is_open, -1, true);
  if (call.assumes(call.tensor("attn_mask"), row_is_open)) return attend_under(mask, closed, operands, scale);
  // ATen gives zeros for a row that is masked as a whole. Opening it keeps any NaN of its operands.
  const Array closed_in_open_rows = mx::where(row_is_open, closed, call.scalar(0, call.dtype()));
  return attend_under(mask, closed_in_open_rows, operands, scale) * mx::astype(row_is_open, call.dtype());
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
    return attend_under_given_mask(call, operands, scale);
  }
  if (is_causal && rows != keys)
    return attend_under(causal_mask(call, rows, keys), call.scalar(-HUGE_VAL, call.dtype()), operands, scale);
  return mx::fast::scaled_dot_product_attention(operands[0], operands[1], operands[2], scale, -1,
                                                is_causal ? "causal" : "");
}

}  // namespace

void add_attention(Handlers& handlers) { handlers.add("scaled_dot_product_attention", attend); }

}  // namespace mpsrun::lowering
