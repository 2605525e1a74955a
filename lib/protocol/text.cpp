#include "protocol/text.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <iomanip>

namespace mpsrun {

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

}  // namespace mpsrun
