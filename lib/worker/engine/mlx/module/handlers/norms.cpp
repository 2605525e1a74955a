// Layer, RMS, batch, group and instance norms.
#include <mlx/fast.h>

#include "engine/mlx/module/handlers.h"
#include "engine/mlx/module/long_sums.h"

namespace mpsrun::lowering {
namespace {

// Those that a norm covers become one.
Array with_last_dimensions_merged(const Array& array, size_t count) {
  return mx::flatten(array, -static_cast<int>(count), -1);
}

std::optional<Array> flat_parameter(Call& call, std::string_view name) {
  return call.has(name) ? std::optional(mx::flatten(call.array(name, call.dtype()))) : std::nullopt;
}

Array rows_of(Call& call) {
  return with_last_dimensions_merged(call.array("self", call.dtype()), call.integers("normalized_shape").size());
}

Array with_affine(Call& call, Array normalized) {
  if (call.has("weight")) normalized = normalized * call.wide("weight");
  return call.has("bias") ? normalized + call.wide("bias") : normalized;
}

Array standardized(Call& call, const Array& x, const Ints& axes) {
  double count = 1;
  for (const int axis : axes) count *= x.shape(axis);
  const Array centred = x - sum_over(call, x, axes) / call.scalar(count);
  return centred * mx::rsqrt(sum_over(call, mx::square(centred), axes) / call.scalar(count) + call.wide("eps"));
}

Results normalize_groups(Call& call, int groups) {
  const Array x = call.channels_last(call.tensor("self"), call.wide_dtype());
  const Array grouped = mx::reshape(x, {x.shape(0), -1, groups, x.shape(-1) / groups});
  return channels_last_result(with_affine(call, mx::reshape(standardized(call, grouped, {1, 3}), x.shape())));
}

Results normalize_by_running_statistics(Call& call) {
  const Array x = call.channels_last(call.tensor("self"), call.wide_dtype());
  const Array normalized = (x - call.wide("running_mean")) * mx::rsqrt(call.wide("running_var") + call.wide("eps"));
  return channels_last_result(with_affine(call, normalized));
}

Results batch_norm(Call& call) {
  if (!call.flag("training")) return normalize_by_running_statistics(call);
  refuse_unless(!call.has("running_mean") && !call.has("running_var"), "it updates its statistics");
  const Array x = call.channels_last(call.tensor("self"), call.wide_dtype());
  const Array normalized = standardized(call, mx::reshape(x, {-1, x.shape(-1)}), {0});
  return channels_last_result(with_affine(call, mx::reshape(normalized, x.shape())));
}

Results instance_norm(Call& call) {
  if (!call.flag("use_input_stats")) return normalize_by_running_statistics(call);
  refuse_unless(!call.has("running_mean") && !call.has("running_var"), "it updates its statistics");
  return normalize_groups(call, call.shape()[1]);
}

Array with_flat_affine(Call& call, Array rows) {
  if (const auto weight = flat_parameter(call, "weight")) rows = rows * *weight;
  const auto bias = flat_parameter(call, "bias");
  return bias ? rows + *bias : rows;
}

Array layer_norm(Call& call) {
  const Array rows = rows_of(call);
  if (is_long_sum(call, rows.shape(-1)))
    return with_flat_affine(call, standardized(call, mx::astype(rows, call.wide_dtype()), {-1}));
  return mx::fast::layer_norm(rows, flat_parameter(call, "weight"), flat_parameter(call, "bias"),
                              static_cast<float>(call.number("eps")));
}

Array rms_norm(Call& call) {
  const Array rows = rows_of(call);
  const double epsilon = call.number_or("eps", std::numeric_limits<float>::epsilon());
  if (!is_long_sum(call, rows.shape(-1)))
    return mx::fast::rms_norm(rows, flat_parameter(call, "weight"), static_cast<float>(epsilon));
  const Array wide = mx::astype(rows, call.wide_dtype());
  return with_flat_affine(call, wide * mx::rsqrt(mean_over(call, mx::square(wide), {-1}) + call.scalar(epsilon)));
}

}  // namespace

void add_norms(Handlers& handlers) {
  handlers.add("layer_norm native_layer_norm", layer_norm);
  handlers.add("rms_norm _fused_rms_norm", rms_norm);
  handlers.add("batch_norm native_batch_norm _native_batch_norm_legit_no_training", batch_norm);
  handlers.add("instance_norm", instance_norm);
  handlers.add("group_norm", [](Call& call) { return normalize_groups(call, call.integer("num_groups")); });
  handlers.add("native_group_norm", [](Call& call) {
    call.ignore({"N", "C", "HxW"});
    return normalize_groups(call, call.integer("group"));
  });
}

}  // namespace mpsrun::lowering
