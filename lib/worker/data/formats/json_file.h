// Files of JSON and JSON Lines.
#pragma once

#include "base/cells.h"
#include "base/json.h"

namespace mpsrun {

// The file's one value, or an array of its lines' values. Only its name tells JSON Lines of one line. Throws BadInput.
Json parse_json_file(std::string_view text, std::string_view name = {});

// Whether it is an array of objects.
bool is_records(const Json& json);

// Records as a table with a header: the keys of the first, in any order in the others. Throws BadInput.
Cells cells_of_records(const Json& records);

}  // namespace mpsrun
