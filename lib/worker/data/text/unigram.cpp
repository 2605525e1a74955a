#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/unicode.h"
#include "data/text/components.h"

namespace mpsrun {
namespace {

constexpr double unknown_penalty = 10;

// Cuts a word into the pieces whose scores have the largest sum. Marian's has those "pieces" apart from its "vocab" of
// two languages, which gives them their ids.
class Unigram {
 public:
  explicit Unigram(const Json& json) : falls_back_to_bytes_(flag_or(json, "byte_fallback", false)) {
    const bool has_own_ids = json.contains("pieces");
    const Json& pieces = json.at(has_own_ids ? "pieces" : "vocab");
    if (has_own_ids) own_ids_ = read_vocabulary(json.at("vocab"));
    vocabulary_.reserve(pieces.size());
    for (const Json& entry : pieces) {
      const auto& piece = entry.at(0).get_ref<const std::string&>();
      vocabulary_[piece] = std::ssize(scores_);
      scores_.push_back(entry.at(1).get<double>());
      longest_piece_ = std::max(longest_piece_, piece.size());
      unknown_score_ = std::min(unknown_score_, scores_.back() - unknown_penalty);
    }
    if (!member(json, "unk_id").is_null()) unknown_id_ = count_in(json.at("unk_id"));
  }

  WordParts operator()(const std::string& word) const {
    const Vocabulary& numbering = own_ids_ ? *own_ids_ : vocabulary_;
    WordParts parts;
    size_t end = 0;
    for (const std::string& piece : best_pieces(word)) {
      const size_t start = std::exchange(end, end + piece.size());
      const auto known = numbering.find(piece);
      if (known != numbering.end()) {
        parts.push_back({known->second, start, end});
      } else if (const auto bytes = falls_back_to_bytes_ ? byte_tokens(vocabulary_, piece) : std::nullopt) {
        for (const int64_t id : *bytes) parts.push_back({id, start, end});
      } else {
        parts.push_back({unknown_id(), start, end});
      }
    }
    return parts;
  }

 private:
  // The best way to cut a word up to some byte.
  struct Path {
    double score = 0;
    size_t last_start = 0;
    int64_t last_id = -1;
  };

  int64_t unknown_id() const {
    if (!unknown_id_) throw Error(ExitCode::BadInput, "the tokenizer has no token for one of its characters");
    return *unknown_id_;
  }

  int64_t unknown_piece() const { return own_ids_ ? std::ssize(scores_) : unknown_id(); }

  std::vector<Path> best_paths(const std::string& word) const {
    std::vector<Path> paths(word.size() + 1);
    const auto offer = [&](size_t start, size_t end, int64_t id, double score) {
      const double total = score + paths[start].score;
      if (paths[end].last_id < 0 || total > paths[end].score) paths[end] = {total, start, id};
    };
    const std::vector<std::string_view> characters = split_characters(word);
    for (size_t first = 0; first < characters.size(); ++first) {
      const auto start = static_cast<size_t>(characters[first].data() - word.data());
      std::string piece;
      for (size_t last = first; last < characters.size() && piece.size() <= longest_piece_; ++last) {
        piece += characters[last];
        const auto known = vocabulary_.find(piece);
        if (known != vocabulary_.end()) offer(start, start + piece.size(), known->second, scores_[known->second]);
        if (known == vocabulary_.end() && last == first)
          offer(start, start + piece.size(), unknown_piece(), unknown_score_);
      }
    }
    return paths;
  }

  // Unknown characters in a row are one piece.
  std::vector<std::string> best_pieces(const std::string& word) const {
    const std::vector<Path> paths = best_paths(word);
    std::vector<std::string> pieces;
    for (size_t end = word.size(); end > 0;) {
      size_t start = paths[end].last_start;
      const auto is_unknown = [&](size_t at) { return unknown_id_ && paths[at].last_id == unknown_piece(); };
      while (is_unknown(end) && start > 0 && is_unknown(start)) start = paths[start].last_start;
      pieces.push_back(word.substr(start, end - start));
      end = start;
    }
    std::ranges::reverse(pieces);
    return pieces;
  }

  Vocabulary vocabulary_;
  std::optional<Vocabulary> own_ids_;
  std::vector<double> scores_;
  size_t longest_piece_ = 0;
  double unknown_score_ = HUGE_VAL;
  std::optional<int64_t> unknown_id_;
  bool falls_back_to_bytes_;
};

}  // namespace

WordEncoder read_unigram(const Json& json) { return Unigram(json); }

}  // namespace mpsrun
