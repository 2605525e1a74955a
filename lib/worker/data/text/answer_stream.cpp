#include "data/text/answer_stream.h"

#include <algorithm>
#include <utility>

namespace mpsrun {
namespace {

// So that a window of tokens starts well before a stop text, even where each is one byte.
constexpr size_t tokens_of_margin = 8;

size_t occurrences_of(std::string_view part, std::string_view text) {
  size_t count = 0;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

}  // namespace

AnswerStream::AnswerStream(const Detokenizer& detokenizer, std::vector<StopText> stops, TokenIds prompt)
    : detokenizer_(detokenizer),
      stream_(detokenizer),
      stops_(std::move(stops)),
      ids_(std::move(prompt)),
      prompt_length_(ids_.size()) {}

// The stream itself would not show that: it has no special tokens, and may hold bytes back.
bool AnswerStream::is_completed_by_last_token(const StopText& stop) const {
  std::span window = std::span(ids_).subspan(stop.is_models_own ? 0 : prompt_length_);
  window = window.last(std::min(window.size(), stop.text.size() + tokens_of_margin));
  // A run of bytes that starts within a character would be no text at all.
  for (int skipped = 0;
       skipped < 3 && window.size() > stop.text.size() + 1 && detokenizer_.spell_out(window).starts_with("\uFFFD");
       ++skipped)
    window = window.subspan(1);
  return occurrences_of(stop.text, detokenizer_.spell_out(window)) >
         occurrences_of(stop.text, detokenizer_.spell_out(window.first(window.size() - 1)));
}

size_t AnswerStream::bytes_that_may_start(const StopText& stop) const {
  size_t count = stop.is_models_own ? 0 : std::min(held_.size(), stop.text.size());
  while (count > 0 && !held_.ends_with(std::string_view(stop.text).substr(0, count))) --count;
  return count;
}

std::string AnswerStream::take(int64_t id) {
  ids_.push_back(id);
  held_ += stream_.take(id);
  std::vector<StopText> met = stops_;
  std::erase_if(met, [&](const StopText& stop) {
    const bool is_in_text = !stop.is_models_own && held_.find(stop.text) != std::string::npos;
    return !is_in_text && !is_completed_by_last_token(stop);
  });
  has_met_stop_ = !met.empty();
  if (has_met_stop_) held_ += stream_.finish();
  size_t end = held_.size();
  for (const StopText& stop : has_met_stop_ ? met : stops_) {
    const size_t start = stop.is_models_own ? std::string::npos : held_.find(stop.text);
    end = std::min(end, start != std::string::npos ? start : held_.size() - bytes_that_may_start(stop));
  }
  return std::exchange(held_, held_.substr(end)).substr(0, end);
}

std::string AnswerStream::finish() { return has_met_stop_ ? "" : std::exchange(held_, {}) + stream_.finish(); }

}  // namespace mpsrun
