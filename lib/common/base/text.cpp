#include "base/text.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"

namespace mpsrun {
namespace {

std::string_view without_plus(std::string_view text) {
  return text.starts_with('+') && !text.starts_with("+-") ? text.substr(1) : text;
}

}  // namespace

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (i > 0) text += separator;
    text += parts[i];
  }
  return text;
}

std::string replace_all(std::string text, std::string_view old, std::string_view with) {
  std::string replaced;
  size_t start = 0;
  for (size_t at = 0; (at = text.find(old, start)) != std::string::npos; start = at + old.size())
    replaced.append(text, start, at - start).append(with);
  if (start == 0) return text;
  return replaced.append(text, start);
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  const size_t begin = text.find_first_not_of(space);
  if (begin == std::string_view::npos) return {};
  return text.substr(begin, text.find_last_not_of(space) - begin + 1);
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  std::ranges::transform(lower, lower.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  return lower;
}

std::string first_line(std::string_view text) {
  text = trim(text);
  return std::string(trim(text.substr(0, text.find('\n'))));
}

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == separator) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

std::vector<std::string> split_lines(std::string_view text) {
  std::vector<std::string> lines;
  for (text = without_byte_order_mark(text); !text.empty();) {
    text.remove_prefix(lines.emplace_back(text.substr(0, text.find_first_of("\r\n"))).size());
    text.remove_prefix(std::min<size_t>(text.size(), text.starts_with("\r\n") ? 2 : 1));
  }
  return lines;
}

bool starts_like_utf16(std::string_view bytes) {
  return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
}

void require_text(std::string_view bytes) {
  if (starts_like_utf16(bytes)) throw Error(ExitCode::BadInput, "it is text in UTF-16", "Save text as UTF-8.");
  if (bytes.find('\0') != std::string_view::npos)
    throw Error(ExitCode::BadInput, "it has zero bytes, so it is not text in UTF-8");
}

std::optional<int64_t> parse_integer(std::string_view text) {
  text = without_plus(text);
  int64_t value = 0;
  const auto [end, error] = std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), value);
  return error == std::errc() && end == std::to_address(text.end()) ? std::optional(value) : std::nullopt;
}

std::optional<double> parse_decimal(std::string_view text) {
  text = without_plus(text);
  double value = 0;
  const auto parsed = fast_float::from_chars(std::to_address(text.begin()), std::to_address(text.end()), value);
  return parsed.ec != std::errc::invalid_argument && parsed.ptr == std::to_address(text.end()) ? std::optional(value)
                                                                                               : std::nullopt;
}

}  // namespace mpsrun
