// A text of any length as overlapping windows of tokens, for an answer that points into it.
#pragma once

#include "data/text/tokenizer.h"

namespace mpsrun {

struct TextWindow {
  size_t first = 0;  // Of the text's tokens.
  size_t count = 0;
  Tokens call{};  // With the special tokens, and any question.
};

struct WindowSize {
  std::optional<int64_t> tokens{};  // In a call. Without it, there is one window.
  int64_t overlap = 0;
};

// As `tokenizers` cuts a text with a stride. Its constructor throws BadInput.
class TextWindows {
 public:
  // A `question` stands before each window, as the first of a pair.
  TextWindows(const Tokenizer& tokenizer, const std::string& text, const std::optional<TokenIds>& question,
              WindowSize size);

  const std::vector<TextWindow>& all() const { return windows_; }
  std::vector<PlacedToken> tokens_of(const TextWindow& window) const;

  // In code points.
  std::string text_between(int64_t start, int64_t end) const;

 private:
  std::u32string characters_;
  std::vector<PlacedToken> tokens_;
  std::vector<TextWindow> windows_;
};

}  // namespace mpsrun
