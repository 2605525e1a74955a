#include <nlohmann/json.hpp>

#include "base/unicode.h"
#include "data/text/components.h"

namespace mpsrun {
namespace {

// Takes the longest known start of a word, again and again. A word that this does not use up is unknown as a whole.
class WordPiece {
 public:
  explicit WordPiece(const Json& json)
      : vocabulary_(read_vocabulary(json.at("vocab"))),
        unknown_(json.at("unk_token").get<std::string>()),
        continuation_(text_or(json, "continuing_subword_prefix", "##")),
        longest_word_(count_in(json.at("max_input_chars_per_word"))) {
    for (const auto& entry : vocabulary_) longest_token_ = std::max(longest_token_, entry.first.size());
  }

  WordParts operator()(const std::string& word) const {
    auto parts = std::ssize(split_characters(word)) <= longest_word_ ? known_parts(word) : std::nullopt;
    return parts ? std::move(*parts) : WordParts{{id_of(vocabulary_, unknown_), 0, word.size()}};
  }

 private:
  // A token is whole characters, so none matches a start that ends inside one.
  std::optional<WordParts> known_parts(const std::string& word) const {
    WordParts parts;
    for (size_t start = 0; start < word.size(); start = parts.back().end) {
      const std::string prefix = start == 0 ? "" : continuation_;
      std::string piece = prefix + word.substr(start, longest_token_);
      while (piece.size() > prefix.size() && !vocabulary_.contains(piece)) piece.pop_back();
      if (piece.size() == prefix.size()) return std::nullopt;
      parts.push_back({vocabulary_.at(piece), start, start + piece.size() - prefix.size()});
    }
    return parts;
  }

  Vocabulary vocabulary_;
  std::string unknown_;
  std::string continuation_;
  int64_t longest_word_;
  size_t longest_token_ = 0;
};

}  // namespace

WordEncoder read_word_piece(const Json& json) { return WordPiece(json); }

}  // namespace mpsrun
