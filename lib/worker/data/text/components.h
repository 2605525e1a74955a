// The steps of a tokenizer, each read from its part of a tokenizer.json.
//
// The readers throw BadInput for a component that is not supported, and nlohmann's exceptions for a malformed one.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "data/text/aligned_text.h"

namespace mpsrun {

using TokenIds = std::vector<int64_t>;

using Normalizer = std::function<AlignedText(AlignedText text)>;
Normalizer read_normalizer(const Json& json);

// SentencePiece's table of replacements, in base64.
Normalizer read_character_map(const std::string& base64);

// No token reaches across the end of a word.
struct Word {
  AlignedText aligned;
  bool starts_text = false;
};
using PreTokenizer = std::function<std::vector<Word>(const Word& word)>;
PreTokenizer read_pre_tokenizer(const Json& json);

// A token, and the bytes of its word that it stands for.
struct WordPart {
  int64_t id = 0;
  size_t start = 0;
  size_t end = 0;
};
using WordParts = std::vector<WordPart>;
using WordEncoder = std::function<WordParts(const std::string& word)>;
WordEncoder read_word_piece(const Json& json);
WordEncoder read_byte_pairs(const Json& json);
WordEncoder read_unigram(const Json& json);

// Special tokens, or the tokens of the first or the second text.
struct TemplatePart {
  TokenIds special_ids{};
  std::optional<size_t> text{};
  int64_t type_id = 0;
};
struct Templates {
  std::vector<TemplatePart> single;
  std::vector<TemplatePart> pair;
};
Templates read_templates(const Json& json);

// Whether a post-processor leaves the spaces at a token's ends out of its offsets.
enum class OffsetTrimming : uint8_t { None, All, AllButFirstSpace };
OffsetTrimming read_offset_trimming(const Json& json);

using Vocabulary = std::unordered_map<std::string, int64_t>;
Vocabulary read_vocabulary(const Json& json);
int64_t id_of(const Vocabulary& vocabulary, const std::string& token);

// The tokens <0x41> for the bytes of the text, if the vocabulary has them all.
std::optional<TokenIds> byte_tokens(const Vocabulary& vocabulary, std::string_view text);

// {"String": ...} or {"Regex": ...}
Pattern read_pattern(const Json& json);

// Null if it is absent.
const Json& member(const Json& json, const char* key);
std::string text_or(const Json& json, const char* key, const std::string& usual);
bool flag_or(const Json& json, const char* key, bool usual);

// Throws BadInput unless it is a whole number from 0 up.
int64_t count_in(const Json& json);

// Turns nlohmann's exceptions into BadInput.
void reading_json(const std::string& hint, const std::function<void()>& read);

// GPT-2 shows each byte as a visible character: as itself, or else as the next one from U+0100 on.
const std::array<char32_t, 256>& visible_bytes();

Error unsupported(const std::string& component, const std::string& name);

}  // namespace mpsrun
