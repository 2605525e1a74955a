// Comparisons, masks, bits and fills.
#include "engine/mlx/module/handlers.h"

namespace mpsrun::lowering {
namespace {

using BinaryFunction = Array (*)(const Array&, const Array&, mx::StreamOrDevice);

void add_binary(Handlers& handlers, const std::map<std::string, BinaryFunction>& functions,
                mx::Dtype (Call::*operand_dtype)() const) {
  for (const auto& entry : functions) {
    handlers.add_elementwise(entry.first, [function = entry.second, operand_dtype](Call& call) {
      const mx::Dtype dtype = (call.*operand_dtype)();
      return function(call.array("self", dtype), call.array("other", dtype), {});
    });
  }
}

Array truth_of(Call& call, std::string_view name) { return call.array(name, mx::bool_); }

Array filled(Call& call, double value) {
  call.ignore({"self", "size"});
  return call.scalar(value, call.dtype());
}

}  // namespace

void add_logic(Handlers& handlers) {
  add_binary(handlers,
             {{"eq", mx::equal},
              {"ne not_equal", mx::not_equal},
              {"lt less", mx::less},
              {"le less_equal", mx::less_equal},
              {"gt greater", mx::greater},
              {"ge greater_equal", mx::greater_equal}},
             &Call::promoted_dtype);
  add_binary(handlers,
             {{"bitwise_and __and__ __iand__", mx::bitwise_and},
              {"bitwise_or __or__ __ior__", mx::bitwise_or},
              {"bitwise_xor __xor__ __ixor__", mx::bitwise_xor}},
             &Call::dtype);
  handlers.add_elementwise("bitwise_not", [](Call& call) {
    return call.dtype() == mx::bool_ ? mx::logical_not(call.array("self")) : ~call.array("self");
  });
  handlers.add_elementwise("logical_not", [](Call& call) { return mx::logical_not(truth_of(call, "self")); });
  handlers.add_elementwise("logical_and", [](Call& call) { return truth_of(call, "self") && truth_of(call, "other"); });
  handlers.add_elementwise("logical_or", [](Call& call) { return truth_of(call, "self") || truth_of(call, "other"); });
  handlers.add_elementwise("logical_xor", [](Call& call) { return truth_of(call, "self") != truth_of(call, "other"); });
  handlers.add_elementwise("isnan", [](Call& call) { return mx::isnan(call.array("self")); });
  handlers.add_elementwise("isinf", [](Call& call) { return mx::isinf(call.array("self")); });
  handlers.add_elementwise("isposinf", [](Call& call) { return mx::isposinf(call.array("self")); });
  handlers.add_elementwise("isneginf", [](Call& call) { return mx::isneginf(call.array("self")); });
  handlers.add_elementwise("isfinite", [](Call& call) { return mx::isfinite(call.array("self")); });

  handlers.add_elementwise("where", [](Call& call) {
    return mx::where(truth_of(call, "condition"), call.array("self", call.dtype()), call.array("other", call.dtype()));
  });
  handlers.add_elementwise("masked_fill", [](Call& call) {
    return mx::where(truth_of(call, "mask"), call.array("value", call.dtype()), call.array("self", call.dtype()));
  });
  handlers.add_elementwise("zeros zeros_like new_zeros zero", [](Call& call) { return filled(call, 0); });
  handlers.add_elementwise("ones ones_like new_ones", [](Call& call) { return filled(call, 1); });
  handlers.add_elementwise("full full_like new_full fill", [](Call& call) {
    call.ignore({"self", "size"});
    return call.array(call.has("value") ? "value" : "fill_value", call.dtype());
  });
}

}  // namespace mpsrun::lowering
