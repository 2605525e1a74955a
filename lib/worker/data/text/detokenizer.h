// Turns ids into the text that Hugging Face's `tokenizers` gives for them, without the special tokens.
#pragma once

#include <span>
#include <unordered_set>

#include "data/text/decoders.h"
#include "data/text/tokenizer.h"

namespace mpsrun {

class Detokenizer {
 public:
  // From a tokenizer.json, and the tokenizer that was read from it. Throws BadInput.
  Detokenizer(const Json& json, const Tokenizer& tokenizer);

  // All at once, and with the special tokens.
  std::string spell_out(std::span<const int64_t> ids) const;

  // All at once, and without them.
  std::string decode(std::span<const int64_t> ids) const;

 private:
  friend class TextStream;

  std::unordered_map<int64_t, std::string> tokens_;
  std::unordered_set<int64_t> special_ids_;
  std::shared_ptr<const Json> decoder_;
};

// One text, as its ids come. Each part is UTF-8, and is never taken back. The detokenizer must outlive it.
class TextStream {
 public:
  explicit TextStream(const Detokenizer& detokenizer);

  // Both throw BadInput.
  std::string take(int64_t id);
  std::string finish();

 private:
  const Detokenizer& detokenizer_;
  DecodingSteps steps_;
};

}  // namespace mpsrun
