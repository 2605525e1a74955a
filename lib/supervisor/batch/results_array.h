// One output of a batch's lines as one .npy array.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "batch/result_files.h"

namespace mpsrun {

// The output of this name in a line, or its only one. Throws BadInput.
const Json& array_output_in(const Json& line, const std::string& name);

// One row for each line that has outputs, and those lines' ids beside it. Throws BadInput if their shapes differ.
void write_results_array(const ResultFiles& files, const std::string& output_name);

}  // namespace mpsrun
