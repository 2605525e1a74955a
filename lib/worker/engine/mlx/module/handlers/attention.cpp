// Attention, with ATen's meaning for masks.
#include <mlx/fast.h>

#include <cmath>

#include "engine/mlx/module/handlers.h"
#include "engine/mlx/module/spelled_attention.h"

namespace mpsrun::lowering {
namespace {

// Metal's kernel multiplies a mask by log2(e), which would take float32's lowest number to minus infinity.
constexpr double lowest_safe_mask = -2e38;

// A mask in both of its forms.
struct Mask {
  Array is_open;
  Array weights;  // For the keys that are open.

  Array additive(const Array& closed_weight) const { return mx::where(is_open, weights, closed_weight); }
};

// MLX's own causal mask ends at the last key, and ATen's starts at the first.
Mask causal_mask(Call& call, int rows, int keys) {
  return {in_heads(mx::tri(rows, keys, 0, mx::bool_)), call.scalar(0, call.dtype())};
}

// ATen adds the mask in float32. In half, a row that is low throughout would drown its scores, or overflow. Raising the
// row changes no weight. One that drowns them in float32 too stays as it is.
Array with_rows_raised(Call& call, const Array& mask) {
  const Array highest = mx::max(mask, -1, true);
  const Array keeps_scores = highest >= call.scalar(mx::finfo(mx::float16).min, mask.dtype());
  return mask - mx::where(keeps_scores, highest, call.scalar(0, mask.dtype()));
}

Mask given_mask(Call& call) {
  const mx::Dtype dtype = call.dtype();
  if (call.tensor("attn_mask").dtype == Dtype::Bool) return {in_heads(call.array("attn_mask")), call.scalar(0, dtype)};
  const Array mask = in_heads(call.array("attn_mask", dtype));
  const Array weights = dtype == mx::float32 ? mask : with_rows_raised(call, mask);
  return {mask != call.scalar(-HUGE_VAL, dtype), mx::maximum(weights, call.scalar(lowest_safe_mask, dtype))};
}

Array attend_to(Call& call, const AttentionOperands& operands, float scale, const std::optional<Array>& mask,
                bool is_causal = false) {
  if (is_spelled_attention(call.operation())) return spelled_attention(call, operands, scale, mask, is_causal);
  const char* mode = is_causal ? "causal" : "";
  return mx::fast::scaled_dot_product_attention(operands.query, operands.key, operands.value, scale, -1,
                                                mask ? "array" : mode, mask);
}

Array attend_under_given_mask(Call& call, const AttentionOperands& operands, float scale) {
  const Mask mask = given_mask(call);
  const Array closed = call.scalar(-HUGE_VAL, call.dtype());
  const Array row_is_open = mx::any(mask.is_open, -1, true);
  if (call.assumes(call.tensor("attn_mask"), row_is_open, "a token attends to nothing")) {
    const bool serves_as_it_is = call.tensor("attn_mask").dtype == Dtype::Float32 && call.dtype() == mx::float32 &&
                                 is_spelled_attention(call.operation());
    return attend_to(call, operands, scale,
                     serves_as_it_is ? in_heads(call.array("attn_mask")) : mask.additive(closed));
  }
  // ATen gives zeros for a row that is masked as a whole. Opening it keeps any NaN of its operands.
  const Array closed_in_open_rows = mx::where(row_is_open, closed, call.scalar(0, call.dtype()));
  return attend_to(call, operands, scale, mask.additive(closed_in_open_rows)) * mx::astype(row_is_open, call.dtype());
}

Array attend(Call& call) {
  call.ignore({"enable_gqa"});
  refuse_unless(call.number("dropout_p") == 0, "it has dropout");
  const auto operand = [&](std::string_view name) { return in_heads(call.array(name, call.dtype())); };
  const AttentionOperands operands{operand("query"), operand("key"), operand("value")};
  const auto scale = static_cast<float>(call.number_or("scale", 1 / std::sqrt(operands.query.shape(-1))));
  const int rows = operands.query.shape(-2);
  const int keys = operands.key.shape(-2);
  const bool is_causal = call.flag("is_causal");
  if (call.has("attn_mask")) {
    refuse_unless(!is_causal, "it has two masks");
    return attend_under_given_mask(call, operands, scale);
  }
  if (is_causal && rows != keys)
    return attend_to(call, operands, scale,
                     causal_mask(call, rows, keys).additive(call.scalar(-HUGE_VAL, call.dtype())));
  return attend_to(call, operands, scale, std::nullopt, is_causal);
}

}  // namespace

void add_attention(Handlers& handlers) { handlers.add("scaled_dot_product_attention", attend); }

}  // namespace mpsrun::lowering
