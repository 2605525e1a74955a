// Matches the -i flags to a method's parameters.
#pragma once

#include <ATen/core/function_schema.h>

#include <optional>
#include <string>
#include <vector>

#include "values/value_reader.h"

namespace mpsrun {

// The parameters without `self`.
std::vector<c10::Argument> parameters_of(const c10::FunctionSchema& schema);

// "forward(x: Tensor, gain: float = 2.0)"
std::string signature_of(const c10::FunctionSchema& schema);

// One entry a parameter, empty where no flag gives it. Throws BadInput.
std::vector<std::optional<c10::IValue>> bind_given(const c10::FunctionSchema& schema,
                                                   const std::vector<std::string>& inputs, ValueReader& reader);

}  // namespace mpsrun
