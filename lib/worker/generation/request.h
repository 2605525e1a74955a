// One answer: what is asked for, and what comes of it.
#pragma once

#include "generation/rules.h"
#include "protocol/answer.h"

namespace mpsrun {

// Each includes the one before.
enum class TokenChecks : uint8_t { None, NewShapes, FirstTokens, EveryToken };

// The CPU takes them in one call, so they cost little more than one.
inline constexpr int64_t tokens_checked_together = 8;

struct GenerationRequest {
  Prompt prompt{};
  uint64_t seed = 0;
  TokenChecks checks = TokenChecks::None;
  bool keeps_caches = false;  // As far as the last text starts like this one, and has the same source.

  // Gets a token only once the checks before it have passed, so nothing is ever taken back.
  std::function<void(const AnswerPiece&)> take_piece{};
  std::function<bool()> is_interrupted{};

  std::optional<GenerationRules> rules{};  // In place of the generator's.
  bool needs_probability = false;          // It costs a copy of each step's logits.

  bool checks_new_token(int64_t index) const {
    return checks == TokenChecks::EveryToken || (checks == TokenChecks::FirstTokens && index < tokens_checked_together);
  }
};

struct Generated {
  AnswerPiece answer;
  Generation about;
  std::vector<double> step_ms{};  // Without checks and compiling. Empty on a device that is not timed.
  double working_ms = 0;          // The same, for all of it.
  double log_probability = 0;     // Of all its tokens.
  std::optional<std::string> language{};
  Findings findings{};

  TaskAnswer as_answer() const {
    TaskAnswer whole = answer.as_answer();
    whole.token_ids = answer.token_ids;
    whole.language = language;
    return whole;
  }
};

}  // namespace mpsrun
