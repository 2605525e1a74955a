// Wording helpers that every message uses.
#pragma once

#include <cstdint>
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

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

// "a, b, c and 4 more"
std::string list_some(const std::vector<std::string>& names, size_t most = 3);

// "1 tensor", "2 tensors"
std::string count_of(size_t count, std::string_view noun);

// "1x3x224x224", or "scalar" for no dimensions.
std::string format_shape(const std::vector<int64_t>& shape);

std::string format_number(double value, int significant_digits = 3);

// "1.5 ms" or "2 s"
std::string format_time(double milliseconds);

// Shows control characters as \xNN, so that none reaches the terminal.
std::string printable(std::string_view text);

// The word as it must be typed in bash or zsh.
std::string shell_quote(std::string_view word);

std::string_view trim(std::string_view text);
std::string lowercase(std::string_view text);
std::string first_line(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);

// At LF, CRLF or CR, and without a byte-order mark.
std::vector<std::string> split_lines(std::string_view text);
std::string_view without_byte_order_mark(std::string_view text);

// Throws BadInput if the bytes cannot be text in UTF-8.
void require_text(std::string_view bytes);

// All of the text, in any locale. A decimal may be "nan" or "inf".
std::optional<int64_t> parse_integer(std::string_view text);
std::optional<double> parse_decimal(std::string_view text);

// "Did you mean 'x'?" if a choice is close to the word, and otherwise a list of them.
std::string suggest(std::string_view word, const std::vector<std::string>& choices);

// A short, harmless file name that recalls the text. Other texts may get the same.
std::string safe_file_name(std::string_view text);

inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

}  // namespace mpsrun
