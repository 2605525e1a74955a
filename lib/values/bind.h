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

// One entry a parameter, empty where nothing gives it.
using Given = std::vector<std::optional<c10::IValue>>;

// These throw BadInput. In a batch, the first parameter that no flag names is kept for the items.
Given bind_given(const c10::FunctionSchema& schema, const std::vector<std::string>& inputs, ValueReader& reader,
                 bool keep_first_free = false);

// What a file gives of the parameters that are not `taken`.
Given bind_file(const c10::FunctionSchema& schema, const Given& taken, const std::string& path, ValueReader& reader);

// A JSON object of VALUEs by name.
Given bind_record(const c10::FunctionSchema& schema, const Json& inputs, ValueReader& reader);

}  // namespace mpsrun
