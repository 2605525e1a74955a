#include "data/text/components.h"

#include <iomanip>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {

Vocabulary read_vocabulary(const Json& json) {
  Vocabulary vocabulary(json.size());
  for (const auto& [token, id] : json.get_ref<const Json::object_t&>()) vocabulary[token] = count_in(id);
  return vocabulary;
}

int64_t id_of(const Vocabulary& vocabulary, const std::string& token) {
  const auto found = vocabulary.find(token);
  if (found == vocabulary.end())
    throw Error(ExitCode::BadInput, concat("the tokenizer's vocabulary lacks '", excerpt(token), '\''));
  return found->second;
}

std::optional<TokenIds> byte_tokens(const Vocabulary& vocabulary, std::string_view text) {
  TokenIds ids;
  for (const char byte : text) {
    const auto found = vocabulary.find(concat("<0x", std::hex, std::uppercase, std::setw(2), std::setfill('0'),
                                              int{static_cast<unsigned char>(byte)}, '>'));
    if (found == vocabulary.end()) return std::nullopt;
    ids.push_back(found->second);
  }
  return ids;
}

Pattern read_pattern(const Json& json) {
  return json.contains("String") ? Pattern::literal(json.at("String").get<std::string>())
                                 : Pattern(json.at("Regex").get<std::string>());
}

const Json& member(const Json& json, const char* key) {
  static const Json absent;
  return json.contains(key) ? json.at(key) : absent;
}

std::string text_or(const Json& json, const char* key, const std::string& usual) {
  return member(json, key).is_null() ? usual : json.at(key).get<std::string>();
}

bool flag_or(const Json& json, const char* key, bool usual) {
  return member(json, key).is_null() ? usual : json.at(key).get<bool>();
}

int64_t count_in(const Json& json) {
  if (!json.is_number_unsigned() || json.get<uint64_t>() > UINT32_MAX)
    throw Error(ExitCode::BadInput, concat(excerpt(print_json(json)), " is not a whole number from 0 up"));
  return json.get<int64_t>();
}

void reading_json(const std::string& hint, const std::function<void()>& read) {
  try {
    read();
  } catch (const Json::exception& error) {
    throw Error(ExitCode::BadInput, concat("it is malformed (", excerpt(error.what(), 200), ')'), hint);
  }
}

const std::array<char32_t, 256>& visible_bytes() {
  static const std::array<char32_t, 256> characters = [] {
    std::array<char32_t, 256> all{};
    char32_t next = 0x100;
    for (char32_t byte = 0; byte < all.size(); ++byte) {
      const bool is_visible = (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte != 0xAD);
      all.at(byte) = is_visible ? byte : next++;
    }
    return all;
  }();
  return characters;
}

Error unsupported(const std::string& component, const std::string& name) {
  return {ExitCode::BadInput, concat("its ", component, ", ", excerpt(name), ", is not supported"),
          "Tokenize the text in Python, and give the ids with -i."};
}

}  // namespace mpsrun
