#include "data/text/added_tokens.h"

namespace mpsrun {
namespace {

bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U; }

std::string_view first_character(std::string_view text) {
  size_t length = std::min<size_t>(1, text.size());
  while (length < text.size() && continues_character(text[length])) ++length;
  return text.substr(0, length);
}

std::string_view last_character(std::string_view text) {
  size_t length = std::min<size_t>(1, text.size());
  while (length < text.size() && continues_character(text[text.size() - length])) ++length;
  return text.substr(text.size() - length);
}

bool is_one_of(const Pattern& kind, std::string_view character) {
  return !character.empty() && kind.cut(character).front().is_match;
}

bool is_space(std::string_view character) {
  static const Pattern space(R"(\s)");
  return is_one_of(space, character);
}

bool is_in_word(std::string_view character) {
  static const Pattern letter(R"([\w\x{200C}\x{200D}])");
  return is_one_of(letter, character);
}

}  // namespace

void AddedTokens::add(AddedToken token) {
  if (!token.content.empty())
    by_first_byte_.at(static_cast<unsigned char>(token.content.front())).push_back(std::move(token));
}

const AddedToken* AddedTokens::longest_at(std::string_view text, size_t start, const TokenPermit& may_stand) const {
  const AddedToken* longest = nullptr;
  for (const AddedToken& token : by_first_byte_.at(static_cast<unsigned char>(text[start]))) {
    const bool is_longer = longest == nullptr || token.content.size() > longest->content.size();
    if (is_longer && text.substr(start).starts_with(token.content) && (!may_stand || may_stand(token, start)))
      longest = &token;
  }
  return longest;
}

std::vector<TextOrToken> AddedTokens::cut(std::string_view text, const TokenPermit& may_stand) const {
  std::vector<TextOrToken> parts;
  size_t taken = 0;
  for (size_t position = 0; position < text.size();) {
    const size_t start = position;
    const AddedToken* token = longest_at(text, start, may_stand);
    position += token ? token->content.size() : 1;
    if (token == nullptr) continue;
    std::string_view after = text.substr(position);
    if (token->is_whole_word &&
        (is_in_word(last_character(text.substr(0, start))) || is_in_word(first_character(after))))
      continue;
    std::string_view before = text.substr(std::min(taken, start), start - std::min(taken, start));
    while (token->takes_spaces_before && is_space(last_character(before)))
      before.remove_suffix(last_character(before).size());
    while (token->takes_spaces_after && is_space(first_character(after)))
      after.remove_prefix(first_character(after).size());
    if (!before.empty()) parts.push_back({before});
    const size_t first = std::min(taken, start) + before.size();
    taken = text.size() - after.size();
    parts.push_back({text.substr(first, taken - first), token});
  }
  if (taken < text.size()) parts.push_back({text.substr(taken)});
  return parts;
}

}  // namespace mpsrun
