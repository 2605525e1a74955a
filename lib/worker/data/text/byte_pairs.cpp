#include <nlohmann/json.hpp>
#include <queue>

#include "base/text.h"
#include "base/unicode.h"
#include "base/wording.h"
#include "data/text/components.h"

namespace mpsrun {
namespace {

// Starts from a word's characters, and joins the pair of neighbours with the lowest rank until none is listed.
class BytePairs {
 public:
  explicit BytePairs(const Json& json)
      : vocabulary_(read_vocabulary(json.at("vocab"))),
        unknown_(text_or(json, "unk_token", "")),
        continuation_(text_or(json, "continuing_subword_prefix", "")),
        ending_(text_or(json, "end_of_word_suffix", "")),
        fuses_unknown_(flag_or(json, "fuse_unk", false)),
        falls_back_to_bytes_(flag_or(json, "byte_fallback", false)),
        takes_whole_words_(flag_or(json, "ignore_merges", false)) {
    if (!member(json, "dropout").is_null() && json.at("dropout") != 0) throw unsupported("option of BPE", "dropout");
    int64_t rank = 0;
    for (const Json& entry : json.at("merges")) {
      const auto pair =
          entry.is_string() ? split(entry.get<std::string>(), ' ') : entry.get<std::vector<std::string>>();
      if (pair.size() != 2 || pair[1].size() < continuation_.size())
        throw Error(ExitCode::BadInput, concat("the merge ", excerpt(print_json(entry)), " is no pair of tokens"));
      merges_[key_of(id_of(vocabulary_, pair[0]), id_of(vocabulary_, pair[1]))] = {
          rank++, id_of(vocabulary_, pair[0] + pair[1].substr(continuation_.size()))};
    }
  }

  WordParts operator()(const std::string& word) const {
    if (takes_whole_words_ && vocabulary_.contains(word)) return {{vocabulary_.at(word), 0, word.size()}};
    return merged(characters_as_tokens(word));
  }

 private:
  struct Merge {
    int64_t rank = 0;
    int64_t id = 0;
  };

  static constexpr int64_t merged_away = -1;

  static uint64_t key_of(uint64_t left, uint64_t right) { return left << 32U | right; }

  WordParts characters_as_tokens(const std::string& word) const {
    const std::vector<std::string_view> characters = split_characters(word);
    WordParts parts;
    bool follows_unknown = false;
    for (size_t i = 0; i < characters.size(); ++i) {
      const std::string token =
          (i == 0 ? "" : continuation_) + std::string(characters[i]) + (i + 1 == characters.size() ? ending_ : "");
      const auto known = vocabulary_.find(token);
      const bool is_spelled_in_bytes = known == vocabulary_.end() && falls_back_to_bytes_;
      const TokenIds bytes = is_spelled_in_bytes ? byte_tokens(vocabulary_, token).value_or(TokenIds()) : TokenIds();
      const bool is_unknown = known == vocabulary_.end() && bytes.empty();
      const auto start = static_cast<size_t>(characters[i].data() - word.data());
      const size_t end = start + characters[i].size();
      if (known != vocabulary_.end()) parts.push_back({known->second, start, end});
      for (const int64_t id : bytes) parts.push_back({id, start, end});
      if (is_unknown && !unknown_.empty()) {
        if (!follows_unknown || !fuses_unknown_) parts.push_back({id_of(vocabulary_, unknown_), start});
        parts.back().end = end;
      }
      follows_unknown = is_unknown;
    }
    return parts;
  }

  // A queue keeps the time of a long word from growing with the square of its length.
  WordParts merged(WordParts parts) const {
    const size_t end = parts.size();
    std::vector<size_t> next(end);
    std::vector<size_t> previous(end);
    for (size_t i = 0; i < end; ++i) std::tie(previous[i], next[i]) = std::pair(i == 0 ? end : i - 1, i + 1);
    const auto merge_at = [&](size_t left) -> const Merge* {
      if (left == end || parts[left].id == merged_away || next[left] == end) return nullptr;
      const auto found = merges_.find(key_of(parts[left].id, parts[next[left]].id));
      return found == merges_.end() ? nullptr : &found->second;
    };
    using RankAndPosition = std::pair<int64_t, size_t>;
    std::priority_queue<RankAndPosition, std::vector<RankAndPosition>, std::greater<>> queue;
    const auto consider = [&](size_t left) {
      if (const Merge* merge = merge_at(left)) queue.emplace(merge->rank, left);
    };
    for (size_t i = 0; i < end; ++i) consider(i);
    while (!queue.empty()) {
      const auto [rank, left] = queue.top();
      queue.pop();
      const Merge* merge = merge_at(left);
      if (merge == nullptr || merge->rank != rank) continue;
      parts[left] = {merge->id, parts[left].start, parts[next[left]].end};
      parts[next[left]].id = merged_away;
      next[left] = next[next[left]];
      if (next[left] != end) previous[next[left]] = left;
      consider(previous[left]);
      consider(left);
    }
    std::erase_if(parts, [](const WordPart& part) { return part.id == merged_away; });
    return parts;
  }

  Vocabulary vocabulary_;
  std::unordered_map<uint64_t, Merge> merges_;
  std::string unknown_;
  std::string continuation_;
  std::string ending_;
  bool fuses_unknown_;
  bool falls_back_to_bytes_;
  bool takes_whole_words_;
};

}  // namespace

WordEncoder read_byte_pairs(const Json& json) { return BytePairs(json); }

}  // namespace mpsrun
