// A CTC model's outputs as text, with times.
#pragma once

#include "tasks/labels.h"

namespace mpsrun {

// The first output with a score for each token. Its frames are all dimensions but the last. Throws BadInput if there is
// a transcript for each of the recording's `rows`.
std::optional<Leaf> scores_of_frames(const Leaves& outputs, size_t token_count, int64_t rows);

// Takes the likeliest token of each frame, and drops repeats and blanks. The tokens and the spelling must outlive it.
class Transcript {
 public:
  Transcript(const std::vector<std::string>& tokens, const Spelling& spelling, double frame_seconds);

  void add(const at::Tensor& scores);

  // What is new since the last call. Unless the transcript `has_ended`, its last cue may still grow, and is held back.
  AnswerPiece take(bool has_ended);

  TaskAnswer answer() const;

 private:
  struct Sound {
    int64_t token = 0;
    int64_t start = 0;  // In frames.
    int64_t end = 0;
  };

  bool is_delimiter(int64_t token) const;
  bool starts_word(size_t sound) const;
  double seconds_at(int64_t frame) const;
  std::string spelled(size_t first, size_t end) const;
  size_t end_of_cue(size_t first) const;
  Cue cue_of(size_t first, size_t end) const;

  const std::vector<std::string>& tokens_;
  const Spelling& spelling_;
  double frame_seconds_;
  int64_t blank_;
  bool marks_words_;  // Otherwise a cue may end after any token.
  int64_t frames_ = 0;
  std::vector<Sound> sounds_;
  size_t sounds_taken_ = 0;
  AnswerPiece taken_;
};

}  // namespace mpsrun
