#include "data/text/token_stream.h"

#include <algorithm>
#include <span>

#include "base/text.h"
#include "base/unicode.h"

namespace mpsrun {
namespace {

constexpr size_t lead_bytes = 1024;
constexpr size_t ahead_bytes = 512;
constexpr size_t places_tried = 256;

// The best cut of a word can depend on where it ends. If the cuts for as many ends in a row as a token has bytes all
// pass through the seam, so does that for any later end.
constexpr size_t longest_token = 64;

bool begins_with(const TokenIds& ids, const TokenIds& start) {
  return ids.size() >= start.size() && std::equal(start.begin(), start.end(), ids.begin());
}

// The first tokens of a lead are those of the start of a text.
bool ends_alike(const TokenIds& ids, const TokenIds& lead_ids) {
  const size_t count = (lead_ids.size() + 1) / 2;
  return ids.size() >= count && std::ranges::equal(std::span(ids).last(count), std::span(lead_ids).last(count));
}

bool is_all_space(std::string_view text) {
  static const Pattern visible(R"(\S+)");
  return std::ranges::none_of(visible.cut(text), &Stretch::is_match);
}

}  // namespace

// Returns false at the end of the text.
bool TokenStream::read_up_to(size_t size) {
  while (text_.size() < size) {
    const std::string part = parts_();
    if (part.empty()) return false;
    text_ += part;
  }
  return true;
}

size_t TokenStream::start_of_character(size_t position) const {
  for (int i = 0; i < 3 && (static_cast<unsigned char>(text_[position]) & 0xC0U) == 0x80U; ++i) --position;
  return position;
}

std::string_view TokenStream::between(size_t start, size_t end) const {
  return std::string_view(text_).substr(start, start_of_character(end) - start);
}

bool TokenStream::is_end_of_word(size_t position) const { return text_[position] == ' ' && text_[position - 1] != ' '; }

// Text without tokens may still have some between words, or join them.
bool TokenStream::only_parts_words(const Seam& seam) const {
  TokenIds apart = encode_("a");
  const TokenIds second = encode_(concat(between(seam.lead_start, seam.position), 'a'));
  apart.insert(apart.end(), second.begin(), second.end());
  return encode_(concat('a', between(seam.lead_start, seam.position + ahead_bytes), 'a')) == apart;
}

bool TokenStream::holds(const Seam& seam) const {
  if (seam.lead_ids.empty()) return only_parts_words(seam);
  // What ends a run of spaces can take all of it away.
  if (is_all_space(between(seam.position, seam.position + ahead_bytes))) return false;
  const size_t ends_tried = is_end_of_word(seam.position) ? 1 : longest_token;
  for (size_t more = 0; more < ends_tried; ++more) {
    if (!begins_with(encode_(between(seam.lead_start, seam.position + ahead_bytes + more)), seam.lead_ids))
      return false;
  }
  return true;
}

std::optional<TokenStream::Seam> TokenStream::find_seam() const {
  const size_t last = stretch_ - lead_bytes;
  // In a run of one character, a lead must start in step with the run's tokens, so each miss moves it.
  const size_t lead_start = start_of_character(last - lead_bytes - misses_);
  for (const bool ends_word : {true, false}) {
    for (size_t position = last; position > last - places_tried; --position) {
      if (start_of_character(position) != position || is_end_of_word(position) != ends_word) continue;
      Seam seam{lead_start, position, encode_(between(lead_start, position))};
      if (holds(seam)) return seam;
    }
  }
  return std::nullopt;
}

void TokenStream::keep(const TokenIds& ids) {
  confirmed_ = count_;
  count_ += ids.size() - lead_ids_.size();
  kept_.insert(kept_.end(), ids.begin() + std::ssize(lead_ids_), ids.end());
  if (kept_.size() <= options_.room) return;
  if (options_.keeps_end) kept_.erase(kept_.begin(), kept_.end() - static_cast<std::ptrdiff_t>(options_.room));
  kept_.resize(options_.room);
}

void TokenStream::start_again_undivided() {
  Options undivided = options_;
  undivided.may_divide = false;
  *this = TokenStream(from_start_, encode_, undivided);
}

void TokenStream::advance() {
  const bool has_more = read_up_to(options_.may_divide ? stretch_ : SIZE_MAX);
  const std::optional<Seam> seam = has_more ? find_seam() : Seam{.position = text_.size()};
  const TokenIds ids = seam ? encode_(std::string_view(text_).substr(0, seam->position)) : TokenIds();
  if (!seam || !ends_alike(ids, seam->lead_ids)) {
    stretch_ *= 2;
    ++misses_;
  } else if (!begins_with(ids, lead_ids_)) {
    start_again_undivided();
  } else {
    keep(ids);
    text_.erase(0, has_more ? seam->lead_start : text_.size());
    lead_ids_ = seam->lead_ids;
    stretch_ = usual_stretch;
    misses_ = 0;
    ended_ = !has_more;
  }
}

void TokenStream::require_utf8_in_rest() {
  while (!ended_ && read_up_to(usual_stretch)) {
    const size_t end = start_of_character(text_.size() - 1);
    characters_of(std::string_view(text_).substr(0, end));
    text_.erase(0, end);
  }
  characters_of(text_);
}

}  // namespace mpsrun
