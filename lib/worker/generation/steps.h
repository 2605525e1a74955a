// The calls that one answer takes, with their checks against the CPU and their times. Whoever chooses the tokens, one
// text at a time or in a search, makes them here.
#pragma once

#include "generation/backend.h"
#include "generation/logit_check.h"
#include "generation/request.h"
#include "generation/step_clock.h"

namespace mpsrun {

// A call whose result waits for its check.
struct UncheckedStep {
  DecoderCall call;
  at::Tensor logits;           // On the CPU.
  std::optional<Draw> draw{};  // Only where the device has chosen a token.
  std::optional<int64_t> token{};
};

class Steps {
 public:
  // The model must outlive it.
  Steps(const LanguageModel& model, const FrozenPrograms& frozen, std::shared_ptr<const Device> device,
        const BackendOptions& options, const Progress& progress);

  // Starts an answer. The request must outlive it.
  void begin(const GenerationRequest& request, const GenerationRules& rules);

  // Does the work, again with each further way that the backend has after a failure. Each time, the text is what has
  // been given out. Throws Error.
  void with_recovery(const std::function<void()>& work);

  // Brings the source and all of the text to the decoder, unless it is interrupted. `logits` are then the next token's.
  void feed();

  // Without ids on the device, it takes them from the text.
  void start(const DecoderCall& call, const at::Tensor& ids = {});
  const DecoderCall& last_call() const { return last_call_; }
  const at::Tensor& logits() const { return logits_; }

  // The same for one token of each beam. The logits are on the CPU.
  void step_beams(const DecoderCall& call, const TokenIds& tokens);

  // Unchecked, and on the CPU.
  at::Tensor logits_of_all(int64_t first, int64_t end);

  // Waits for the device, which may tell only now that earlier work has failed.
  void confirm();

  bool is_unchecked_shape(const DecoderCall& call) const;
  bool is_interrupted() const { return request_->is_interrupted && request_->is_interrupted(); }

  // Of steps at consecutive positions of the text, which this beam holds. Throws Mismatch.
  void check(const std::vector<UncheckedStep>& steps, int64_t beam = 0);

  // Throws BadModelFile if the settings name a token that the logits lack.
  void require_scored_tokens() const;

  // With the counts and the times.
  Generated finish(AnswerPiece answer, const std::string& ended_by);

  // Why a text of this length can go no further, or nothing.
  std::string limit_reached_at(int64_t length) const;

  const LanguageModel& model() const { return model_; }
  const GenerationRequest& request() const { return *request_; }
  const GenerationRules& rules() const { return *rules_; }
  int64_t prompt_length() const { return std::ssize(request_->prompt.tokens); }
  int64_t longest() const { return longest_; }
  Backend& backend() { return backend_; }
  Decoder& decoder() { return backend_.decoder(); }
  Sampler& cpu_sampler() { return cpu_samplers_[rules_->settings.sampling]; }

  // The text so far, with the prompt.
  TokenIds& tokens() { return suspects_.tokens; }
  int64_t length() const { return std::ssize(suspects_.tokens); }

  // Over all checks since the backend last changed.
  const Comparison& comparison() const { return comparison_; }
  const Suspects& suspects() const { return suspects_; }
  Findings take_findings();

  StepClock clock;
  int64_t given_out = 0;  // Of the text, with the prompt.
  int64_t checked_tokens = 0;

 private:
  void encode();
  void make_call(const DecoderCall& call, const std::function<at::Tensor()>& make);
  void compare_with_cpu(const std::vector<UncheckedStep>& steps, int64_t beam);
  void record(const LeafComparison& result);
  std::string place_of(const DecoderCall& call) const;

  const LanguageModel& model_;
  const Progress& progress_;
  Backend backend_;
  LogitCheck logit_check_;
  Samplers cpu_samplers_;
  const GenerationRequest* request_ = nullptr;
  const GenerationRules* rules_ = nullptr;
  int64_t longest_ = 0;
  Suspects suspects_;
  int64_t cached_ = 0;     // Of the text.
  int64_t confirmed_ = 0;  // The same.
  DecoderCall last_call_;
  at::Tensor logits_;
  Comparison comparison_;
  bool may_recover_ = true;
};

// For logits from which no token can be chosen.
Error no_finite_score(const at::Tensor& logits);

}  // namespace mpsrun
