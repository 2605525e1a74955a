// JSON as users give it, and as mpsrun prints it.
#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace mpsrun {

using Json = nlohmann::ordered_json;

// Whether the text starts with an array or an object.
bool looks_like_json(std::string_view text);

inline constexpr const char* json_syntax_hint =
    R"(JSON is UTF-8 with straight double quotes, and has no comments, code fences or trailing commas. Write NaN as "NaN".)";

// Throws BadInput, also for a key that is given twice.
Json parse_json(std::string_view text, std::string_view syntax_hint = json_syntax_hint);

// The array under this key, of whole numbers from 0 up. Throws BadInput.
std::vector<int64_t> sizes_in(const Json& object, const char* key);

// On one line unless there is an `indent`. Bytes that are not UTF-8 become U+FFFD.
std::string print_json(const Json& json, int indent = -1);

// A string as it is, and any other value as JSON.
std::string text_of(const Json& value);

// The text as a JSON string.
std::string json_string(std::string_view text);

bool is_named_json_lines(std::string_view path);

// With U+FFFD for the bytes that are not UTF-8.
std::string as_utf8(std::string_view text);

}  // namespace mpsrun
