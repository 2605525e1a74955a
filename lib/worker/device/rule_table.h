// The rules of rules.txt that hold for the linked libtorch.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <optional>
#include <string>
#include <vector>

namespace mpsrun::mps_rules {

enum class Effect : uint8_t {
  Refused,
  Wrong,       // Without any error.
  ClosesRows,  // Attention takes a finite mask for minus infinity.
  FallsBack,   // libtorch runs it on the CPU, with a warning.
};

// Whether a rule with this effect names the operator, whatever its arguments.
bool has_rule(const c10::FunctionSchema& schema, Effect effect);

// What such a rule objects to in these arguments, if one does.
std::optional<std::string> objection(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments,
                                     Effect effect);

}  // namespace mpsrun::mps_rules
