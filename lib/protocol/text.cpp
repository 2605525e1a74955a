#include "protocol/text.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <numeric>

#include "protocol/error.h"
#include "protocol/json.h"

namespace mpsrun {
namespace {

std::string_view without_plus(std::string_view text) {
  return text.starts_with('+') && !text.starts_with("+-") ? text.substr(1) : text;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i)
      diagonal = std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (c == to[i - 1] ? 0 : 1)}));
  }
  return row.back();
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

std::string list_some(const std::vector<std::string>& names, size_t most) {
  if (names.size() <= most) return join(names);
  return concat(join({names.begin(), names.begin() + static_cast<std::ptrdiff_t>(most)}), " and ", names.size() - most,
                " more");
}

std::string count_of(size_t count, std::string_view noun) { return concat(count, ' ', noun, count == 1 ? "" : "s"); }

std::string format_shape(const std::vector<int64_t>& shape) {
  std::vector<std::string> sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(), [](int64_t size) { return std::to_string(size); });
  return shape.empty() ? "scalar" : join(sizes, "x");
}

std::string format_number(double value, int significant_digits) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  const double size = std::abs(value);
  if (size >= std::pow(10.0, significant_digits) - 0.5 && size < 1e7) return std::to_string(std::llround(value));
  return concat(std::setprecision(significant_digits), value);
}

std::string shell_quote(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || contains("_-+=.,/:@", std::string(1, static_cast<char>(c)));
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  return concat('\'', join(split(word, '\''), "'\\''"), '\'');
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

void require_text(std::string_view bytes) {
  if (bytes.find('\0') == std::string_view::npos) return;
  throw Error(ExitCode::BadInput, "it has zero bytes, so it is UTF-16 or in no format that mpsrun reads",
              "Save text as UTF-8.");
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

std::string suggest(std::string_view word, const std::vector<std::string>& choices) {
  const auto distance = [&](const std::string& choice) { return edit_distance(lowercase(word), lowercase(choice)); };
  const auto nearest = std::ranges::min_element(choices, {}, distance);
  if (nearest != choices.end() && distance(*nearest) <= std::max<size_t>(2, word.size() / 3))
    return concat("Did you mean '", *nearest, "'?");
  return concat("There are ", list_some(choices, 20), '.');
}

std::string safe_file_name(std::string_view text) {
  constexpr size_t longest = 64;
  std::string name;
  for (const char c : text) {
    const bool plain = std::isalnum(static_cast<unsigned char>(c)) != 0;
    if (plain || (!name.empty() && name.back() != '_')) name += plain || c == '-' ? c : '_';
  }
  name = name.substr(0, std::min(longest, name.find_last_not_of('_') + 1));
  return name.empty() ? "item" : name;
}

std::string format_time(double milliseconds) {
  return milliseconds < 1000 ? format_number(milliseconds) + " ms" : format_number(milliseconds / 1000) + " s";
}

std::string printable(std::string_view text) {
  const std::string valid = as_utf8(text);
  std::string shown;
  for (size_t i = 0; i < valid.size(); ++i) {
    // Some terminals obey U+0080 to U+009F too.
    const bool high_control = valid[i] == '\xC2' && static_cast<unsigned char>(valid[i + 1]) < 0xA0;
    const auto code = static_cast<unsigned char>(valid[high_control ? ++i : i]);
    if (high_control || code < 0x20 || code == 0x7F) {
      shown += concat("\\x", std::hex, std::setw(2), std::setfill('0'), int{code});
    } else {
      shown += valid[i];
    }
  }
  return shown;
}

}  // namespace mpsrun
