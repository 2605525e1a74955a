// Joining, cutting and reading text.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace mpsrun {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

// One text for each item, from a function or a member, or as the item prints.
template <class Items, class Describe = std::identity>
std::vector<std::string> texts_of(const Items& items, const Describe& describe = {}) {
  std::vector<std::string> texts(std::size(items));
  std::ranges::transform(items, texts.begin(), [&](const auto& item) { return concat(std::invoke(describe, item)); });
  return texts;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");
std::vector<std::string> split(std::string_view text, char separator);

std::string replace_all(std::string text, std::string_view old, std::string_view with);
std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);
std::string first_line(std::string_view text);
inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// At LF, CRLF or CR, and without a byte-order mark.
std::vector<std::string> split_lines(std::string_view text);
std::string_view without_byte_order_mark(std::string_view text);

bool starts_like_utf16(std::string_view bytes);

// Throws BadInput if the bytes cannot be text in UTF-8.
void require_text(std::string_view bytes);

// All of the text, in any locale. A decimal may be "nan" or "inf".
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_decimal(std::string_view text);

}  // namespace mpsrun
