// Turns text into the ids that Hugging Face's `tokenizers` gives for the same tokenizer.json.
#pragma once

#include <map>

#include "data/text/added_tokens.h"
#include "data/text/text_parts.h"

namespace mpsrun {

struct Tokens {
  TokenIds ids;
  TokenIds type_ids;
  size_t last_text_start = 0;  // Where the tokens of the only or the second text begin.
  size_t uncut_length = 0;
  bool has_more = false;  // The end of a long text was not counted.
};

// A token, and the characters of its text that it stands for.
struct PlacedToken {
  int64_t id = 0;
  int64_t start = 0;
  int64_t end = 0;
  int64_t word = 0;                             // Counts the words that the tokenizer sees.
  std::pair<int64_t, int64_t> span_if_first{};  // Its start and end where it opens a window.
};

// Which text of a pair gives way, where both do not fit.
enum class PairCut : uint8_t { Longer, First };

// What the file says of padding.
struct TokenPadding {
  std::optional<int64_t> id;
  int64_t type_id = 0;
  std::optional<bool> is_left;
  bool starts_with_class_token = false;  // As BERT's texts do.
  std::optional<int64_t> fixed_length;
  int64_t multiple = 1;

  // To which `tokenizers` pads a single text.
  int64_t length_for(int64_t count) const {
    return std::max(count, (fixed_length.value_or(count) + multiple - 1) / multiple * multiple);
  }
};

// A text, of which a user has typed some parts. In those, a special token is text.
struct MarkedText {
  std::string text{};
  std::vector<std::pair<size_t, size_t>> typed{};  // The first byte of each, and the one after its last.

  void add_typed(std::string_view part) {
    typed.emplace_back(text.size(), text.size() + part.size());
    text += part;
  }
};

// Throws BadInput.
Json parse_tokenizer_file(std::string_view file);

// For any thread. Its members throw BadInput.
class Tokenizer {
 public:
  explicit Tokenizer(std::string_view file);
  static Tokenizer from_json(const Json& json);

  // Never cut, and without the special tokens that go around a text.
  TokenIds encode_marked(const MarkedText& marked) const;
  TokenIds with_special_tokens(const TokenIds& ids) const;

  // Makes the added tokens of this markup count as special, whatever the file says.
  void reserve_tokens_of(std::string_view markup);

  // An added token's text as it is found after normalizing.
  std::string normalized(const std::string& text) const { return normalize_(AlignedText(text)).text(); }

  // One text or a pair, with the special tokens, cut to `most` tokens in all.
  Tokens encode(const std::vector<TextParts>& texts, std::optional<int64_t> most, PairCut cut = PairCut::Longer) const;

  // All tokens of a text, with the offsets that `tokenizers` gives, and without the special tokens around them.
  std::vector<PlacedToken> place_tokens(const std::string& text) const;

  // One text or a pair, with the special tokens.
  Tokens framed(const std::vector<TokenIds>& texts) const;

  bool is_special(int64_t id) const { return special_tokens_.contains(id); }

  // Where the file cuts text.
  std::optional<int64_t> most_tokens() const { return most_tokens_; }

  const TokenPadding& padding() const { return padding_; }

 private:
  Tokenizer() = default;

  void read(const Json& json);
  void read_added_tokens(const Json& json);
  void read_padding(const Json& json);
  using ByteRanges = std::vector<std::pair<size_t, size_t>>;
  // With the word or the added token that the parts are of.
  using TakeWord = std::function<void(const AlignedText& word, const WordParts& parts)>;
  void encode_words(const AlignedText& text, const ByteRanges& typed, const TakeWord& take) const;
  TokenIds encode_plain(std::string_view text, const ByteRanges& typed = {}) const;
  TokenPermit outside_of(ByteRanges typed) const;
  ByteRanges after_normalizing(const ByteRanges& ranges, std::string_view part, size_t start) const;
  WordParts encode_as_text(const std::string& word) const;
  void keep(TokenIds& ids, size_t count) const;
  void cut_pair(TokenIds& shorter, TokenIds& longer, size_t room) const;

  AddedTokens raw_tokens_;
  Normalizer normalize_;
  AddedTokens normalized_tokens_;
  PreTokenizer split_into_words_;
  WordEncoder encode_word_;
  Templates templates_;
  OffsetTrimming trimming_ = OffsetTrimming::None;
  std::optional<int64_t> most_tokens_;
  bool cuts_start_ = false;
  bool looks_far_ = false;  // A token may depend on text at any distance.
  TokenPadding padding_;
  std::map<int64_t, std::string> special_tokens_;
};

}  // namespace mpsrun
