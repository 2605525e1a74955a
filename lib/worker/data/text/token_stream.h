// The tokens of a text of any length, a stretch at a time.
//
// A long text is divided at seams: places where trying shows that the tokens before them do not depend on what follows.
// Each stretch is encoded behind the end of the last, so that it gets nothing that only the start of a text gets. Where
// no seam is found, the stretch grows.
#pragma once

#include "data/text/components.h"
#include "data/text/text_parts.h"

namespace mpsrun {

class TokenStream {
 public:
  using Encode = std::function<TokenIds(std::string_view text)>;

  struct Options {
    size_t room = SIZE_MAX;  // No more tokens than these are kept.
    bool keeps_end = false;
    bool may_divide = true;
  };

  TokenStream(const TextParts& parts, Encode encode, const Options& options)
      : from_start_(parts), parts_(parts), encode_(std::move(encode)), options_(options) {}

  // These throw BadInput.
  void advance();
  void require_utf8_in_rest();

  bool ended() const { return ended_; }

  // Whether what follows can change nothing of `kept`.
  bool is_settled() const { return ended_ || (!options_.keeps_end && confirmed_ > options_.room); }

  // So far, kept or not.
  size_t count() const { return count_; }
  const TokenIds& kept() const { return kept_; }

 private:
  static constexpr size_t usual_stretch = size_t{64} << 10U;

  struct Seam {
    size_t lead_start = 0;  // The text from here to the seam leads into the next stretch.
    size_t position = 0;
    TokenIds lead_ids{};
  };

  bool read_up_to(size_t size);
  size_t start_of_character(size_t position) const;
  std::string_view between(size_t start, size_t end) const;
  bool is_end_of_word(size_t position) const;
  bool holds(const Seam& seam) const;
  bool only_parts_words(const Seam& seam) const;
  std::optional<Seam> find_seam() const;
  void keep(const TokenIds& ids);
  void start_again_undivided();

  TextParts from_start_;
  TextParts parts_;
  Encode encode_;
  Options options_;
  std::string text_;   // The lead, and what has not been encoded.
  TokenIds lead_ids_;  // They have been counted.
  size_t stretch_ = usual_stretch;
  size_t misses_ = 0;
  TokenIds kept_;
  size_t count_ = 0;
  size_t confirmed_ = 0;  // A whole further stretch has left these as they were.
  bool ended_ = false;
};

}  // namespace mpsrun
