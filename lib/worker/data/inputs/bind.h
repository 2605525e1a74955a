// Matches the -i flags to a method's parameters.
#pragma once

#include <ATen/core/function_schema.h>

#include <optional>
#include <string>
#include <vector>

#include "data/inputs/value_reader.h"

namespace mpsrun {

// One entry a parameter, empty where nothing gives it.
using Given = std::vector<std::optional<c10::IValue>>;

// These throw BadInput. In a batch, the first parameter that no flag names is kept for the items.
Given bind_given(const c10::FunctionSchema& schema, const std::vector<std::string>& inputs, ValueReader& reader,
                 bool keep_first_free = false);

// What a file or a row gives of the parameters that are not `taken`.
Given bind_file(const c10::FunctionSchema& schema, const Given& taken, const DataFile& file, const std::string& path,
                ValueReader& reader);
Given bind_row(const c10::FunctionSchema& schema, const Given& taken, const TableRow& row, ValueReader& reader);

// A JSON object of VALUEs by name.
Given bind_record(const c10::FunctionSchema& schema, const Json& inputs, ValueReader& reader);

}  // namespace mpsrun
