// Activations, and softmax.
#include <cmath>
#include <numbers>

#include "engine/mlx/module/handlers.h"
#include "engine/mlx/module/long_sums.h"
#include "engine/mlx/module/precise_functions.h"

namespace mpsrun::lowering {
namespace {

using Activation = std::function<Array(Call&, const Array&)>;

Array between(Call& call, const Array& x, double least, double most) {
  return mx::minimum(mx::maximum(x, call.scalar(least)), call.scalar(most));
}

Array gelu(Call& call, const Array& x) {
  const Array half = x * call.scalar(0.5);
  if (call.text("approximate") == "none")
    return half * (call.scalar(1) + mx::erf(x * call.scalar(1 / std::numbers::sqrt2)));
  const Array inner = (x + call.scalar(0.044715) * x * x * x) * call.scalar(std::sqrt(2 / std::numbers::pi));
  return half * (call.scalar(1) + mx::tanh(inner));
}

Array elu(Call& call, const Array& x, double alpha, double scale, double input_scale) {
  const Array below = call.scalar(alpha * scale) * mx::expm1(x * call.scalar(input_scale));
  return mx::where(x > call.scalar(0), x * call.scalar(scale), below);
}

Array softplus(Call& call, const Array& x) {
  const Array beta = call.wide("beta");
  return mx::where(x * beta > call.wide("threshold"), x, precise_log1p(mx::exp(x * beta)) / beta);
}

Array hard_sigmoid(Call& call, const Array& x) { return between(call, x + call.scalar(3), 0, 6) / call.scalar(6); }

std::map<std::string, Activation> activations() {
  constexpr double selu_alpha = 1.6732632423543772;
  constexpr double selu_scale = 1.0507009873554805;
  return {
      {"relu", [](Call& call, const Array& x) { return mx::maximum(x, call.scalar(0)); }},
      {"relu6", [](Call& call, const Array& x) { return between(call, x, 0, 6); }},
      {"hardtanh",
       [](Call& call, const Array& x) {
         return mx::minimum(mx::maximum(x, call.wide("min_val")), call.wide("max_val"));
       }},
      {"hardsigmoid", hard_sigmoid},
      {"hardswish", [](Call& call, const Array& x) { return x * hard_sigmoid(call, x); }},
      {"leaky_relu",
       [](Call& call, const Array& x) { return mx::where(x > call.scalar(0), x, x * call.wide("negative_slope")); }},
      {"threshold",
       [](Call& call, const Array& x) { return mx::where(x <= call.wide("threshold"), call.wide("value"), x); }},
      {"hardshrink",
       [](Call& call, const Array& x) { return mx::where(mx::abs(x) <= call.wide("lambd"), call.scalar(0), x); }},
      {"gelu", gelu},
      {"silu", [](Call& /*call*/, const Array& x) { return x * mx::sigmoid(x); }},
      {"mish", [](Call& /*call*/, const Array& x) { return x * mx::tanh(precise_log1p(mx::exp(x))); }},
      {"softplus", softplus},
      {"log_sigmoid",
       [](Call& call, const Array& x) { return mx::minimum(x, call.scalar(0)) - precise_log1p(mx::exp(-mx::abs(x))); }},
      {"elu",
       [](Call& call, const Array& x) {
         return elu(call, x, call.number("alpha"), call.number("scale"), call.number("input_scale"));
       }},
      {"celu",
       [](Call& call, const Array& x) { return elu(call, x, call.number("alpha"), 1, 1 / call.number("alpha")); }},
      {"selu", [](Call& call, const Array& x) { return elu(call, x, selu_alpha, selu_scale, 1); }}};
}

Results prelu(Call& call) {
  const bool has_channels = call.shape().size() > 1;
  const Array x = has_channels ? call.channels_last(call.tensor("self"), call.wide_dtype()) : call.wide("self");
  const Array result = mx::where(x > call.scalar(0), x, x * call.wide("weight"));
  return has_channels ? channels_last_result(result) : result;
}

Array softmax(Call& call) {
  const Array x = with_a_dimension(call, call.dtype());
  const int axis = call.axis("dim");
  if (!is_long_sum(call, x.shape(axis))) return mx::softmax(x, axis, true);
  const Array wide = mx::astype(x, call.wide_dtype());
  const Array weights = mx::exp(wide - mx::max(wide, axis, true));
  return weights / sum_over(call, weights, {axis});
}

}  // namespace

void add_activations(Handlers& handlers) {
  for (const auto& entry : activations())
    handlers.add_elementwise(entry.first,
                             [activation = entry.second](Call& call) { return activation(call, call.wide("self")); });
  handlers.add("prelu", prelu);
  handlers.add("glu", [](Call& call) {
    const Arrays halves = mx::split(call.wide("self"), 2, call.axis("dim"));
    return halves[0] * mx::sigmoid(halves[1]);
  });
  handlers.add("softmax _softmax", softmax);
  handlers.add("_safe_softmax", [](Call& call) {
    const Array is_closed = mx::all(mx::isneginf(with_a_dimension(call, call.dtype())), call.axis("dim"), true);
    return mx::where(is_closed, call.scalar(0, call.dtype()), softmax(call));
  });
  handlers.add("log_softmax _log_softmax", [](Call& call) {
    const Array x = with_a_dimension(call, call.wide_dtype());
    const Array shifted = x - mx::max(x, call.axis("dim"), true);
    return shifted - mx::log(sum_over(call, mx::exp(shifted), {call.axis("dim")}));
  });
}

}  // namespace mpsrun::lowering
