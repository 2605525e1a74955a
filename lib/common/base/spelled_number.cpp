#include "base/spelled_number.h"

#include <algorithm>

#include "base/text.h"

namespace mpsrun {
namespace {

constexpr const char* digits = "0123456789";

// With the minus sign, the spaces and the apostrophe of typesetting in ASCII.
std::string in_ascii(std::string_view cell) {
  std::string text(cell);
  for (const auto& [from, to] : {std::pair<std::string_view, const char*>{"\u2212", "-"},
                                 {"\u00A0", " "},
                                 {"\u202F", " "},
                                 {"\u2009", " "},
                                 {"\u2019", "'"}}) {
    for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at))
      text.replace(at, from.size(), to);
  }
  return std::string(trim(text));
}

void remove_thousands_marks(std::string& text, char decimal_mark) {
  const size_t start = text.find_first_of("+-") == 0 ? 1 : 0;
  size_t at = text.find_first_not_of(digits, start);
  if (at == std::string::npos || at == start || at > start + 3 || text[start] == '0') return;
  const char mark = text[at];
  if (mark == decimal_mark || !contains(".,' ", std::string_view(&mark, 1))) return;
  std::string joined = text.substr(0, at);
  for (; at < text.size() && text[at] == mark; at += 4) {
    if (std::min(text.find_first_not_of(digits, at + 1), text.size()) != at + 4) return;
    joined += text.substr(at + 1, 3);
  }
  if (at == text.size() || text[at] == decimal_mark) text = joined + text.substr(at);
}

}  // namespace

std::optional<SpelledNumber> read_spelled_number(std::string_view cell, char mark) {
  std::string text = lowercase(in_ascii(cell));
  if (text == "true" || text == "false") text = text == "true" ? "1" : "0";
  remove_thousands_marks(text, mark);
  if (mark == ',') {
    if (contains(text, ".")) return std::nullopt;
    std::ranges::replace(text, ',', '.');
  }
  const auto real = parse_decimal(text);
  return real ? std::optional(SpelledNumber{*real, parse_integer(text)}) : std::nullopt;
}

}  // namespace mpsrun
