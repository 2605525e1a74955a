#include "tasks/transcribe/transcript.h"

#include <span>

#include "base/json.h"
#include "base/text.h"
#include "base/unicode.h"

namespace mpsrun {
namespace {

// Subtitles have two lines of 42 characters, for at most seven seconds.
constexpr size_t longest_cue = 84;
constexpr double longest_cue_seconds = 7;
constexpr double pause_seconds = 0.6;

constexpr const char* word_mark = "\u2581";

int64_t blank_among(const std::vector<std::string>& tokens) {
  for (const char* name : {"<blank>", "<blk>", "<pad>", "[PAD]"}) {
    if (const auto found = std::ranges::find(tokens, name); found != tokens.end()) return found - tokens.begin();
  }
  return 0;
}

}  // namespace

std::optional<Leaf> scores_of_frames(const Leaves& outputs, size_t token_count, int64_t rows) {
  const auto scores_tokens = [&](const Leaf& leaf) {
    const at::Tensor tensor = leaf.value.isTensor() ? leaf.value.toTensor() : at::Tensor();
    return tensor.defined() && tensor.is_floating_point() && tensor.dim() >= 2 &&
           std::cmp_equal(tensor.size(-1), token_count);
  };
  const auto found = std::ranges::find_if(outputs, scores_tokens);
  if (found == outputs.end()) return std::nullopt;
  const at::Tensor& scores = found->value.toTensor();
  if (rows > 1 && scores.dim() > 2 && (scores.size(-2) == rows || scores.size(-3) == rows))
    throw Error(ExitCode::BadInput, concat("the model transcribes each of ", rows, " channels on its own"),
                "--channels 1 takes their mean.");
  return *found;
}

Transcript::Transcript(const std::vector<std::string>& tokens, const Spelling& spelling, double frame_seconds)
    : tokens_(tokens),
      spelling_(spelling),
      frame_seconds_(frame_seconds),
      blank_(spelling.blank.value_or(blank_among(tokens))),
      marks_words_(std::ranges::any_of(tokens, [&](const std::string& token) {
        return token == spelling.word_delimiter || token.empty() || token.starts_with(word_mark);
      })) {}

// A list of labels loses a token that is a space.
bool Transcript::is_delimiter(int64_t token) const {
  return tokens_[token] == spelling_.word_delimiter || tokens_[token].empty();
}

bool Transcript::starts_word(size_t sound) const {
  return !marks_words_ || is_delimiter(sounds_[sound - 1].token) ||
         tokens_[sounds_[sound].token].starts_with(word_mark);
}

double Transcript::seconds_at(int64_t frame) const {
  return std::round(static_cast<double>(frame) * frame_seconds_ * 1000) / 1000;
}

void Transcript::add(const at::Tensor& scores) {
  const at::Tensor likeliest = scores.argmax(-1).flatten().contiguous();
  for (const int64_t token : std::span(likeliest.const_data_ptr<int64_t>(), likeliest.numel())) {
    const int64_t frame = frames_++;
    if (token == blank_) continue;
    const bool goes_on =
        !sounds_.empty() && sounds_.back().end == frame && tokens_[sounds_.back().token] == tokens_[token];
    if (!goes_on) sounds_.push_back({token, frame});
    sounds_.back().end = frames_;
  }
}

std::string Transcript::spelled(size_t first, size_t end) const {
  std::vector<std::string> parts;
  for (const Sound& sound : std::span(sounds_).subspan(first, end - first)) {
    const std::string& part = is_delimiter(sound.token) ? spelling_.word_separator : tokens_[sound.token];
    if (!part.empty()) parts.push_back(part);
  }
  std::string text(trim(join(parts, spelling_.token_separator)));
  for (const auto& [from, to] : spelling_.replacements) text = replace_all(text, from, to);
  return std::string(trim(text));
}

// At a pause, or before the word that would make it too long. Only a cue of one word ends inside it.
size_t Transcript::end_of_cue(size_t first) const {
  std::optional<size_t> last_word;
  std::optional<Sound> opening;
  int64_t heard_until = 0;
  size_t length = 0;
  for (size_t i = first; i < sounds_.size(); ++i) {
    const Sound& sound = sounds_[i];
    length += split_characters(as_utf8(tokens_[sound.token])).size();
    if (is_delimiter(sound.token)) continue;
    if (opening && starts_word(i)) {
      if (seconds_at(sound.start - heard_until) >= pause_seconds) return i;
      last_word = i;
    }
    if (opening && (length > longest_cue || seconds_at(sound.end - opening->start) > longest_cue_seconds))
      return last_word.value_or(i);
    if (!opening) opening = sound;
    heard_until = sound.end;
  }
  return sounds_.size();
}

Cue Transcript::cue_of(size_t first, size_t end) const {
  while (first < end && is_delimiter(sounds_[first].token)) ++first;
  while (first < end && is_delimiter(sounds_[end - 1].token)) --end;
  if (first == end) return {};
  return {seconds_at(sounds_[first].start), seconds_at(sounds_[end - 1].end), spelled(first, end)};
}

AnswerPiece Transcript::take(bool has_ended) {
  AnswerPiece piece;
  while (sounds_taken_ < sounds_.size()) {
    const size_t end = end_of_cue(sounds_taken_);
    if (end == sounds_.size() && !has_ended) break;
    if (Cue cue = cue_of(std::exchange(sounds_taken_, end), end); !cue.text.empty())
      piece.cues.push_back(std::move(cue));
  }
  // A replacement may still change the last word.
  const std::string text = spelled(0, sounds_taken_);
  const size_t certain = has_ended || spelling_.replacements.empty() ? text.size() : text.rfind(' ') + 1;
  const std::string_view certain_text = trim(std::string_view(text).substr(0, certain));
  if (certain_text.size() > taken_.text.size()) piece.text = certain_text.substr(taken_.text.size());
  taken_.append(piece);
  return piece;
}

TaskAnswer Transcript::answer() const { return {.text = spelled(0, sounds_.size()), .cues = taken_.cues}; }

}  // namespace mpsrun
