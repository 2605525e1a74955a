// Turns text into the ids that Hugging Face's `tokenizers` gives for the same tokenizer.json.
#pragma once

#include "data/text/added_tokens.h"
#include "data/text/text_parts.h"

namespace mpsrun {

struct Tokens {
  TokenIds ids;
  TokenIds type_ids;
  size_t uncut_length = 0;
  bool has_more = false;  // The end of a long text was not counted.
};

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

// For any thread. Its members throw BadInput.
class Tokenizer {
 public:
  explicit Tokenizer(std::string_view file);

  // One text or a pair, with the special tokens, cut to `most` tokens in all.
  Tokens encode(const std::vector<TextParts>& texts, std::optional<int64_t> most) const;

  // Where the file cuts text.
  std::optional<int64_t> most_tokens() const { return most_tokens_; }

  const TokenPadding& padding() const { return padding_; }

 private:
  void read(const Json& json);
  void read_added_tokens(const Json& json);
  void read_padding(const Json& json);
  TokenIds encode_plain(std::string_view text) const;
  void cut_pair(TokenIds& shorter, TokenIds& longer, size_t room) const;

  AddedTokens raw_tokens_;
  Normalizer normalize_;
  AddedTokens normalized_tokens_;
  PreTokenizer split_into_words_;
  WordEncoder encode_word_;
  Templates templates_;
  std::optional<int64_t> most_tokens_;
  bool cuts_start_ = false;
  bool looks_far_ = false;  // A token may depend on text at any distance.
  TokenPadding padding_;
};

}  // namespace mpsrun
