// The JSON Schema of reports, from the same list of fields that writes them.
#pragma once

#include <string>

namespace mpsrun {

inline constexpr const char* schema_dialect = "https://json-schema.org/draft/2020-12/schema";

std::string report_schema();

}  // namespace mpsrun
