// Arithmetic and the functions of one number.
#include <cmath>
#include <numbers>

#include "engine/mlx/module/handlers.h"
#include "engine/mlx/module/precise_functions.h"
#include "engine/mlx/module/products.h"

namespace mpsrun::lowering {
namespace {

using UnaryFunction = Array (*)(const Array&, mx::StreamOrDevice);

// With the divisor's sign.
Array floored_remainder(const Array& a, const Array& b) {
  return is_floating(a.dtype()) ? precise_remainder(a, b) : mx::remainder(a, b);
}

// Of floats, with the dividend's sign.
Array truncated_remainder(Call& call, const Array& a, const Array& b) {
  const Array magnitude = floored_remainder(mx::abs(a), mx::abs(b));
  return mx::where(a < call.scalar(0), -magnitude, mx::where(a == call.scalar(0), a * magnitude, magnitude));
}

Array divisor_of(Call& call) {
  const Array divisor = call.wide("other");
  const Array is_allowed = divisor != call.scalar(0);
  if (call.is_tensor("other")) call.require(is_allowed, "an integer is divided by zero");
  return mx::where(is_allowed, divisor, call.scalar(1));
}

struct Division {
  Array quotient;
  Array rest;
};

// No step leaves the dtype's range, although its lowest number has no negative.
Division integer_division(Call& call, bool floors) {
  const Array a = call.wide("self");
  const Array divisor = divisor_of(call);
  if (!mx::issubdtype(a.dtype(), mx::signedinteger)) return {mx::floor_divide(a, divisor), mx::remainder(a, divisor)};
  const Array zero = call.scalar(0);
  // A CPU traps if it divides the lowest number by -1.
  const Array negates = divisor == call.scalar(-1);
  const Array b = mx::where(negates, call.scalar(1), divisor);
  const Array floored_rest = mx::remainder(a, b);
  const Array is_inexact_and_negative = floored_rest != zero && (a < zero) != (b < zero);
  const Array truncated_rest = floored_rest - mx::where(is_inexact_and_negative, b, zero);
  const Array whole = mx::floor_divide(a - truncated_rest, b);
  const Array truncated = mx::where(negates, -whole, whole);
  if (!floors) return {truncated, truncated_rest};
  return {truncated - mx::astype(is_inexact_and_negative, a.dtype()), floored_rest};
}

Array remainder_of(Call& call, bool floors) {
  if (!is_floating(call.dtype())) return integer_division(call, floors).rest;
  // ATen rounds a number to the result's dtype first, which can move a remainder by a whole divisor.
  const auto rounded = [&](std::string_view name) { return mx::astype(call.array(name, call.dtype()), mx::float32); };
  return floors ? floored_remainder(rounded("self"), rounded("other"))
                : truncated_remainder(call, rounded("self"), rounded("other"));
}

// floor(a / b) would be one too large where the quotient rounds up to a whole number.
Array floored_quotient(Call& call) {
  if (!is_floating(call.dtype())) return integer_division(call, true).quotient;
  const Array a = call.wide("self");
  const Array b = call.wide("other");
  const Array zero = call.scalar(0);
  const Array rest = truncated_remainder(call, a, b);
  const Array was_rounded_up = rest != zero && (b < zero) != (rest < zero);
  const Array whole = mx::round((a - rest) / b) - mx::astype(was_rounded_up, mx::float32);
  // A zero has the quotient's sign.
  return mx::where(b == zero, a / b, mx::where(whole == zero, a / b * zero, whole));
}

Array quotient(Call& call) {
  if (!call.has("rounding_mode")) return call.wide("self") / call.wide("other");
  if (call.text("rounding_mode") == "floor") return floored_quotient(call);
  return is_floating(call.dtype()) ? mx::trunc(call.wide("self") / call.wide("other"))
                                   : integer_division(call, false).quotient;
}

Array scaled(Call& call, const Array& array, std::string_view factor) {
  return call.number_or(factor, 1) == 1 ? array : array * call.wide(factor);
}

// A product that nothing else reads takes the other term into its own kernel, as a residual connection is often
// spelled.
Array sum(Call& call) {
  const bool adds_like_tensors = call.number_or("alpha", 1) == 1 && call.is_tensor("self") && call.is_tensor("other") &&
                                 call.tensor("self").shape == call.tensor("other").shape;
  for (const auto& [term, rest] : {std::pair("self", "other"), std::pair("other", "self")}) {
    if (!adds_like_tensors || call.readers().of(call.tensor(term)).size() != 1) continue;
    const Array product = call.array(term, call.dtype());
    if (maker_of(product) == "Matmul" && is_one_item(product))
      return product_plus(call.array(rest, call.dtype()), product.inputs()[0], product.inputs()[1]);
  }
  return call.wide("self") + scaled(call, call.wide("other"), "alpha");
}

// ATen has kernels of their own for the usual exponents.
Array power(Call& call) {
  const Array x = call.wide("self");
  const double exponent = call.is_tensor("exponent") ? NAN : call.number("exponent");
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  refuse_unless(is_floating(call.dtype()), "MLX treats a negative power of an integer in another way");
  if (std::abs(exponent) != 0.5) return precise_power(x, call.wide("exponent"));
  // In float16 it has none for roots, and pow differs from a root in dropping the sign of zero and of infinity.
  const Array base = call.dtype() == mx::float16 ? mx::where(x == 0 || mx::isinf(x), mx::abs(x), x) : x;
  return exponent > 0 ? mx::sqrt(base) : mx::rsqrt(base);
}

Array clamped(Call& call) {
  Array x = call.wide("self");
  if (call.has("min")) x = mx::maximum(x, call.wide("min"));
  return call.has("max") ? mx::minimum(x, call.wide("max")) : x;
}

// From the nearer end, so that both ends are met exactly.
Array interpolated(Call& call) {
  const Array start = call.wide("self");
  const Array end = call.wide("end");
  const Array weight = call.wide("weight");
  return mx::where(mx::abs(weight) < call.scalar(0.5), start + weight * (end - start),
                   end - (end - start) * (call.scalar(1) - weight));
}

Array with_finite_values(Call& call) {
  Array x = call.array("self");
  const double largest = is_floating(x.dtype()) ? mx::finfo(x.dtype()).max : 0;
  const auto fill = [&](std::string_view name, double usual) {
    return call.scalar(call.number_or(name, usual), x.dtype());
  };
  const Array bounded =
      mx::where(mx::isposinf(x), fill("posinf", largest), mx::where(mx::isneginf(x), fill("neginf", -largest), x));
  return mx::where(mx::isnan(x), fill("nan", 0), bounded);
}

void add_functions_of_one_number(Handlers& handlers) {
  const std::map<std::string, UnaryFunction> functions{
      {"abs absolute", mx::abs}, {"acos arccos", mx::arccos},
      {"acosh", mx::arccosh},    {"asin arcsin", mx::arcsin},
      {"asinh", mx::arcsinh},    {"atan arctan", mx::arctan},
      {"atanh", mx::arctanh},    {"ceil", mx::ceil},
      {"cos", mx::cos},          {"cosh", mx::cosh},
      {"erf", mx::erf},          {"exp", mx::exp},
      {"expm1", mx::expm1},      {"floor", mx::floor},
      {"log", mx::log},          {"log10", mx::log10},
      {"log2", mx::log2},        {"neg negative", mx::negative},
      {"rsqrt", mx::rsqrt},      {"sigmoid special_expit", mx::sigmoid},
      {"sin", mx::sin},          {"sinh", mx::sinh},
      {"sqrt", mx::sqrt},        {"square", mx::square},
      {"tan", mx::tan},          {"tanh", mx::tanh},
      {"trunc fix", mx::trunc}};
  for (const auto& entry : functions)
    handlers.add_elementwise(entry.first,
                             [function = entry.second](Call& call) { return function(call.wide("self"), {}); });
  handlers.add_elementwise("erfinv", [](Call& call) { return precise_erfinv(call.wide("self")); });
  handlers.add_elementwise("log1p", [](Call& call) { return precise_log1p(call.wide("self")); });
  handlers.add_elementwise("reciprocal", [](Call& call) { return call.scalar(1) / call.wide("self"); });
  // Metal cannot fuse the rounding of an integer.
  handlers.add_elementwise("round", [](Call& call) {
    return is_floating(call.dtype()) ? mx::round(call.wide("self")) : call.array("self");
  });
  handlers.add_elementwise("frac", [](Call& call) { return call.wide("self") - mx::trunc(call.wide("self")); });
  handlers.add_elementwise("exp2", [](Call& call) { return precise_power(call.scalar(2), call.wide("self")); });
  handlers.add_elementwise("deg2rad",
                           [](Call& call) { return call.wide("self") * call.scalar(std::numbers::pi / 180); });
  handlers.add_elementwise("rad2deg",
                           [](Call& call) { return call.wide("self") * call.scalar(180 / std::numbers::pi); });
  handlers.add_elementwise("nan_to_num", with_finite_values);
  // The sign of NaN is 0.
  handlers.add_elementwise("sign sgn", [](Call& call) {
    const Array x = call.wide("self");
    return mx::astype(x > call.scalar(0), mx::int8) - mx::astype(x < call.scalar(0), mx::int8);
  });
}

}  // namespace

void add_arithmetic(Handlers& handlers) {
  add_functions_of_one_number(handlers);
  handlers.add_elementwise("add", sum);
  handlers.add_elementwise("sub subtract",
                           [](Call& call) { return call.wide("self") - scaled(call, call.wide("other"), "alpha"); });
  handlers.add_elementwise("rsub",
                           [](Call& call) { return call.wide("other") - scaled(call, call.wide("self"), "alpha"); });
  handlers.add_elementwise("mul multiply", [](Call& call) { return call.wide("self") * call.wide("other"); });
  handlers.add_elementwise("div divide true_divide", quotient);
  handlers.add_elementwise("floor_divide", floored_quotient);
  handlers.add_elementwise("remainder", [](Call& call) { return remainder_of(call, true); });
  handlers.add_elementwise("fmod", [](Call& call) { return remainder_of(call, false); });
  handlers.add_elementwise("pow", power);
  handlers.add_elementwise("atan2 arctan2",
                           [](Call& call) { return mx::arctan2(call.wide("self"), call.wide("other")); });
  handlers.add_elementwise("logaddexp",
                           [](Call& call) { return precise_logaddexp(call.wide("self"), call.wide("other")); });
  handlers.add_elementwise("maximum", [](Call& call) { return mx::maximum(call.wide("self"), call.wide("other")); });
  handlers.add_elementwise("minimum", [](Call& call) { return mx::minimum(call.wide("self"), call.wide("other")); });
  handlers.add_elementwise("clamp clip clamp_min clamp_max", clamped);
  handlers.add_elementwise("lerp", interpolated);
  handlers.add_elementwise("addcmul", [](Call& call) {
    return call.wide("self") + scaled(call, call.wide("tensor1"), "value") * call.wide("tensor2");
  });
  handlers.add_elementwise("addcdiv", [](Call& call) {
    return call.wide("self") + scaled(call, call.wide("tensor1"), "value") / call.wide("tensor2");
  });
}

}  // namespace mpsrun::lowering
