#include "data/text/text_windows.h"

#include <tuple>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {

TextWindows::TextWindows(const Tokenizer& tokenizer, const std::string& text, const std::optional<TokenIds>& question,
                         WindowSize size)
    : characters_(characters_of(text)), tokens_(tokenizer.place_tokens(text)) {
  const auto call_for = [&](const TokenIds& ids) {
    return tokenizer.framed(question ? std::vector<TokenIds>{*question, ids} : std::vector<TokenIds>{ids});
  };
  const int64_t beside = std::ssize(call_for({}).ids);
  const int64_t room = size.tokens.value_or(INT64_MAX) - beside;
  if (room < 1)
    throw Error(ExitCode::BadInput,
                concat("a window of ", count_of(room + beside, "token"), " leaves no room for the text beside ", beside,
                       question ? " of the question and special ones" : " special ones"));
  // `tokenizers` fails where the overlap would fill a window.
  const auto step = static_cast<size_t>(room - (size.overlap < room ? size.overlap : room / 2));
  for (size_t first = 0;; first += step) {
    const size_t count = std::min<size_t>(room, tokens_.size() - first);
    TokenIds ids(count);
    for (size_t i = 0; i < count; ++i) ids[i] = tokens_[first + i].id;
    windows_.push_back({first, count, call_for(ids)});
    if (first + count == tokens_.size()) break;
  }
}

std::vector<PlacedToken> TextWindows::tokens_of(const TextWindow& window) const {
  const auto first = tokens_.begin() + static_cast<std::ptrdiff_t>(window.first);
  std::vector<PlacedToken> own(first, first + static_cast<std::ptrdiff_t>(window.count));
  if (!own.empty()) std::tie(own.front().start, own.front().end) = own.front().span_if_first;
  return own;
}

std::string TextWindows::text_between(int64_t start, int64_t end) const {
  std::string text;
  for (int64_t i = start; i < end; ++i) text += utf8_of(characters_.at(i));
  return text;
}

}  // namespace mpsrun
