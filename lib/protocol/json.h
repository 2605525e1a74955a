// JSON as users give it, and as mpsrun prints it.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace mpsrun {

using Json = nlohmann::ordered_json;

// Whether the text starts with an array or an object.
bool looks_like_json(std::string_view text);

// Throws BadInput, also for a key that is given twice.
Json parse_json(std::string_view text);

// On one line unless there is an `indent`. Bytes that are not UTF-8 become U+FFFD.
std::string print_json(const Json& json, int indent = -1);

// The text as a JSON string.
std::string json_string(std::string_view text);

bool is_named_json_lines(std::string_view path);

// With U+FFFD for the bytes that are not UTF-8.
std::string as_utf8(std::string_view text);

}  // namespace mpsrun
