// The loop that writes an answer: the prompt in pieces, then one token at a time, checked against the CPU on the way.
#pragma once

#include "generation/backend.h"
#include "generation/logit_check.h"

namespace mpsrun {

// Each includes the one before.
enum class TokenChecks : uint8_t { None, NewShapes, FirstTokens, EveryToken };

struct GenerationRequest {
  TokenIds prompt{};
  uint64_t seed = 0;
  TokenChecks checks = TokenChecks::None;
  bool keeps_caches = false;  // As far as the last text starts like this one.

  // Gets a token only once the checks before it have passed, so nothing is ever taken back.
  std::function<void(const AnswerPiece&)> take_piece{};
  std::function<bool()> is_interrupted{};
};

struct Generated {
  AnswerPiece answer;
  Generation about;
  std::vector<double> step_ms;  // Without checks and compiling. Empty on a device that is not timed.
};

// Throws BadInput if it is empty, or leaves no room for a new token.
void require_room(const TokenIds& prompt, const DecoderForm& form);

class Generator {
 public:
  // The model must outlive it.
  Generator(const LanguageModel& model, const Program& frozen, std::shared_ptr<const Device> device,
            const BackendOptions& options, GenerationRules rules, const Progress& progress);

  // Both throw Error.
  Generated generate(const GenerationRequest& request);

  // On the CPU, for each position from `first` up to `end`, and unchecked. A text is asked for from 0 on, in order.
  at::Tensor logits_of(const TokenIds& tokens, int64_t first, int64_t end);

  Backend& backend() { return backend_; }
  Findings take_findings();

  // Over all checks since the backend last changed.
  const Comparison& comparison() const { return comparison_; }

  // Of the last generation: its tokens, the first call of each shape, and the one that went wrong.
  const TokenIds& tokens() const { return tokens_; }
  const std::vector<DecoderCall>& suspects() const { return suspects_; }

 private:
  class Writing;

  void with_recovery(const std::function<void()>& work);
  void record(const LeafComparison& result);
  void note_wrong(const DecoderCall& call);
  Sampler& cpu_sampler();

  const LanguageModel& model_;
  GenerationRules rules_;
  const Progress& progress_;
  Backend backend_;
  LogitCheck logit_check_;
  std::optional<Sampler> cpu_sampler_;
  Comparison comparison_;
  TokenIds tokens_;
  int64_t cached_ = 0;  // Of `tokens_`.
  std::vector<DecoderCall> suspects_;
  bool may_recover_ = true;
};

}  // namespace mpsrun
