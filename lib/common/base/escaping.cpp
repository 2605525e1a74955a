#include "base/escaping.h"

#include <algorithm>
#include <cctype>
#include <iomanip>

#include "base/json.h"
#include "base/text.h"

namespace mpsrun {

std::string csv_text(std::string_view text) {
  const bool formula = text.find_first_of("\t\r") == 0 || trim(text).find_first_of("=+-@") == 0;
  std::string cell = concat(formula ? "'" : "", text);
  if (cell.find_first_of(",;\"\t\r\n") == std::string::npos) return cell;
  return concat('"', join(split(cell, '"'), "\"\""), '"');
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

std::string without_ci_commands(std::string line) {
  // The runner first drops every kind of space that Unicode has.
  const auto first = std::ranges::find_if(line, [](unsigned char c) { return c > ' ' && c < 0x80; });
  if (std::string_view(first, line.end()).starts_with("::")) line.replace(first, first + 1, "\\x3a");
  return replace_all(std::move(line), "##[", "##\\x5b");
}

std::string shell_quote(std::string_view word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || contains("_-+=.,/:@", std::string(1, static_cast<char>(c)));
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  return concat('\'', join(split(word, '\''), "'\\''"), '\'');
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

}  // namespace mpsrun
