#include "base/wording.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numeric>
#include <utility>

#include "base/text.h"

namespace mpsrun {
namespace {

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

std::string list_some(const std::vector<std::string>& names, size_t most) {
  if (names.size() <= most) return join(names);
  return concat(join({names.begin(), names.begin() + static_cast<std::ptrdiff_t>(most)}), " and ", names.size() - most,
                " more");
}

std::string count_of(size_t count, std::string_view noun) { return concat(count, ' ', noun, count == 1 ? "" : "s"); }

std::string format_shape(const std::vector<int64_t>& shape) {
  return shape.empty() ? "scalar" : join(texts_of(shape), "x");
}

std::string format_number(double value, int significant_digits) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  const double size = std::abs(value);
  if (size >= std::pow(10.0, significant_digits) - 0.5 && size < 1e7) return std::to_string(std::llround(value));
  return concat(std::setprecision(significant_digits), value);
}

std::string format_time(double milliseconds) {
  return milliseconds < 1000 ? format_number(milliseconds) + " ms" : format_number(milliseconds / 1000) + " s";
}

std::string suggest(std::string_view word, const std::vector<std::string>& choices) {
  const std::string start = lowercase(excerpt(word));
  const auto distance = [&](const std::string& choice) { return edit_distance(start, lowercase(choice)); };
  const auto nearest = std::ranges::min_element(choices, {}, distance);
  if (nearest != choices.end() && distance(*nearest) <= std::max<size_t>(2, start.size() / 3))
    return concat("Did you mean '", *nearest, "'?");
  return choices.empty() ? "There are none." : concat("There are ", list_some(choices, 20), '.');
}

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(seconds);
  const auto two_digits = [](int64_t number) { return concat(std::setfill('0'), std::setw(2), number); };
  return whole < 3600 ? concat(whole / 60, ':', two_digits(whole % 60))
                      : concat(whole / 3600, ':', two_digits(whole / 60 % 60), ':', two_digits(whole % 60));
}

std::string format_bytes(int64_t bytes) {
  auto size = static_cast<double>(bytes);
  for (const char* unit : {" bytes", " kB", " MB"}) {
    if (size < 1000) return format_number(size) + unit;
    size /= 1000;
  }
  return format_number(size) + " GB";
}

std::string excerpt(std::string_view text, size_t most) {
  return concat(text.substr(0, most), text.size() > most ? "..." : "");
}

}  // namespace mpsrun
