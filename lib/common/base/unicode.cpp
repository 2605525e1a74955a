#include "base/unicode.h"

#include <utf8proc.h>

#include <array>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "base/text.h"

namespace mpsrun {
namespace {

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

Error not_utf8() {
  return {ExitCode::BadInput, "its text is not UTF-8", "Save it as UTF-8. Excel calls that CSV UTF-8."};
}

template <class Visit>
void visit_characters(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    utf8proc_int32_t character = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(bytes_of(text), std::ssize(text), &character);
    if (length <= 0) throw not_utf8();
    visit(character, text.substr(0, length));
    text.remove_prefix(length);
  }
}

}  // namespace

std::u32string characters_of(std::string_view text) {
  std::u32string characters;
  visit_characters(text, [&](int32_t character, std::string_view) { characters += static_cast<char32_t>(character); });
  return characters;
}

std::vector<std::string_view> split_characters(std::string_view text) {
  std::vector<std::string_view> characters;
  visit_characters(text, [&](int32_t, std::string_view bytes) { characters.push_back(bytes); });
  return characters;
}

std::vector<std::string_view> split_graphemes(std::string_view text) {
  std::vector<std::string_view> graphemes;
  utf8proc_int32_t previous = 0;
  utf8proc_int32_t state = 0;
  visit_characters(text, [&](int32_t character, std::string_view bytes) {
    if (graphemes.empty() || utf8proc_grapheme_break_stateful(previous, character, &state)) {
      graphemes.push_back(bytes);
    } else {
      graphemes.back() = {graphemes.back().data(), graphemes.back().size() + bytes.size()};
    }
    previous = character;
  });
  return graphemes;
}

std::string in_normal_form(std::string_view text, NormalForm form) {
  if (text.empty()) return {};
  unsigned options = UTF8PROC_STABLE;
  options |= form == NormalForm::Nfd || form == NormalForm::Nfkd ? UTF8PROC_DECOMPOSE : UTF8PROC_COMPOSE;
  if (form != NormalForm::Nfc && form != NormalForm::Nfd) options |= UTF8PROC_COMPAT;
  if (form == NormalForm::NfkcWithoutCase) options |= UTF8PROC_CASEFOLD;
  utf8proc_uint8_t* bytes = nullptr;
  // NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): its values are flags.
  const utf8proc_ssize_t length =
      utf8proc_map(bytes_of(text), std::ssize(text), &bytes, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<void, void (*)(void*)> owner(bytes, std::free);
  if (length < 0) throw not_utf8();
  return {bytes, bytes + length};
}

std::string in_lower_case(std::string_view text) {
  constexpr int32_t capital_dotted_i = 0x130;  // The one letter that becomes two characters.
  std::string lower;
  visit_characters(text, [&](int32_t character, std::string_view) {
    lower += character == capital_dotted_i ? "i\u0307" : utf8_of(static_cast<char32_t>(utf8proc_tolower(character)));
  });
  return lower;
}

std::string utf8_of(char32_t character) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.data(), bytes.data() + utf8proc_encode_char(static_cast<utf8proc_int32_t>(character), bytes.data())};
}

}  // namespace mpsrun
