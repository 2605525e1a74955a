// A method's parameters and their types.
#pragma once

#include <ATen/core/function_schema.h>

#include <string>
#include <vector>

namespace mpsrun {

// The parameters without `self`.
std::vector<c10::Argument> parameters_of(const c10::FunctionSchema& schema);

// "forward(x: Tensor, gain: float = 2.0)"
std::string signature_of(const c10::FunctionSchema& schema);

// "Dict[str, Tensor]"
std::string type_name(const c10::TypePtr& type);

}  // namespace mpsrun
