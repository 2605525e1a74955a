// One output of a batch's lines as one .npy array.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json.h"

namespace mpsrun {

// "embeddings.ids.json" for "embeddings.npy".
std::string ids_file_of(const std::string& array);

// The output of this name in a line, or its only one. Throws BadInput.
const Json& array_output_in(const Json& line, const std::string& name);

// One row for each line that has outputs, and those lines' ids beside it. Throws BadInput if their shapes differ.
void write_results_array(const std::string& lines, const std::string& array, const std::string& output_name);

}  // namespace mpsrun
