// Turns text into the ids that Hugging Face's `tokenizers` gives for the same tokenizer.json.
#pragma once

#include "text/added_tokens.h"
#include "text/text_parts.h"

namespace mpsrun {

struct Tokens {
  TokenIds ids;
  TokenIds type_ids;
  size_t uncut_length = 0;
  bool has_more = false;  // The end of a long text was not counted.
};

// For any thread. Its members throw BadInput.
class Tokenizer {
 public:
  explicit Tokenizer(std::string_view file);

  // One text or a pair, with the special tokens, cut to `most` tokens in all.
  Tokens encode(const std::vector<TextParts>& texts, std::optional<int64_t> most) const;

  // Where the file cuts text.
  std::optional<int64_t> most_tokens() const { return most_tokens_; }

  int64_t pad_id() const { return pad_id_; }

 private:
  void read(const Json& json);
  void read_added_tokens(const Json& json);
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
  int64_t pad_id_ = 0;
};

}  // namespace mpsrun
