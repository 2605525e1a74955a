#include "base/file.h"
#include "base/limits.h"
#include "base/unicode.h"
#include "data/text/components.h"

namespace mpsrun {
namespace {

Error damaged() { return {ExitCode::BadInput, "the tokenizer's precompiled_charsmap is damaged"}; }

std::string from_base64(std::string_view text) {
  constexpr std::string_view digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0;
  uint32_t count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const size_t value = digits.find(digit);
    if (value == std::string_view::npos) throw damaged();
    bits = (bits & 0xFFU) << 6U | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

// The bytes are the size of a double-array trie, the trie, and the replacements that its leaves point to.
class CharacterMap {
 public:
  explicit CharacterMap(std::string_view bytes) {
    const uint64_t size = little_endian(bytes.substr(0, unit_bytes));
    if (bytes.size() < unit_bytes + size || size < unit_bytes) throw damaged();
    for (size_t i = 1; i <= size / unit_bytes; ++i)
      units_.push_back(little_endian(bytes.substr(i * unit_bytes, unit_bytes)));
    replacements_ = bytes.substr(unit_bytes + size);
  }

  // Hugging Face's rule, which differs from SentencePiece's: a short grapheme is replaced whole, by what its shortest
  // known start stands for.
  AlignedText operator()(const AlignedText& text) const {
    constexpr size_t longest_whole_grapheme = 5;
    AlignedText mapped;
    for (const std::string_view grapheme : split_graphemes(text.text())) {
      if (const auto whole = grapheme.size() <= longest_whole_grapheme ? replacement_of(grapheme) : std::nullopt) {
        mapped.append_in_place_of(*whole, text, grapheme);
      } else {
        for (const std::string_view character : split_characters(grapheme))
          mapped.append_for(replacement_of(character).value_or(character), text, character);
      }
      require_within(Limit::LineBytes, mapped.text().size());
    }
    return mapped;
  }

 private:
  static constexpr size_t unit_bytes = 4;

  static uint32_t offset_of(uint32_t unit) { return (unit >> 10U) << ((unit & 0x200U) >> 6U); }

  uint32_t unit_at(uint32_t position) const {
    if (position >= units_.size()) throw damaged();
    return units_[position];
  }

  std::optional<std::string_view> replacement_of(std::string_view text) const {
    uint32_t position = offset_of(unit_at(0));
    for (const char c : text.substr(0, text.find('\0'))) {
      const uint32_t byte = static_cast<unsigned char>(c);
      const uint32_t unit = unit_at(position ^ byte);
      if ((unit & 0x800000FFU) != byte) break;
      position ^= byte ^ offset_of(unit);
      const bool has_leaf = (unit & 0x100U) != 0;
      if (!has_leaf) continue;
      const uint32_t start = unit_at(position) & 0x7FFFFFFFU;
      if (start > replacements_.size()) throw damaged();
      return std::string_view(replacements_).substr(start, replacements_.find('\0', start) - start);
    }
    return std::nullopt;
  }

  std::vector<uint32_t> units_;
  std::string replacements_;
};

}  // namespace

Normalizer read_character_map(const std::string& base64) { return CharacterMap(from_base64(base64)); }

}  // namespace mpsrun
