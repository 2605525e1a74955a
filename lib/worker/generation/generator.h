// Writes answers: the prompt in pieces, then one token at a time, checked against the CPU on the way.
#pragma once

#include "generation/steps.h"

namespace mpsrun {

// Throws BadInput if it is empty, or leaves no room for a new token.
void require_room(const TokenIds& prompt, const DecoderForm& form);

class Generator {
 public:
  // The model must outlive it. Its members throw Error.
  Generator(const LanguageModel& model, const FrozenPrograms& frozen, std::shared_ptr<const Device> device,
            const BackendOptions& options, GenerationRules rules, const Progress& progress)
      : rules_(std::move(rules)), steps_(model, frozen, std::move(device), options, progress) {}

  Generated generate(const GenerationRequest& request);

  // The logits of the first new token, on the CPU, with the times of an answer that has no tokens.
  std::pair<at::Tensor, Generated> predict(const GenerationRequest& request);

  // On the CPU, for each position from `first` up to `end`, and unchecked. A text is asked for from 0 on, in order.
  at::Tensor logits_of(const Prompt& text, int64_t first, int64_t end);

  const LanguageModel& model() const { return steps_.model(); }
  const GenerationRules& rules() const { return rules_; }
  Backend& backend() { return steps_.backend(); }
  Findings take_findings() { return steps_.take_findings(); }

  // Over all checks since the backend last changed.
  const Comparison& comparison() const { return steps_.comparison(); }

  // Of the last generation: the first call of each shape, and the one that went wrong.
  const Suspects& suspects() const { return steps_.suspects(); }

 private:
  GenerationRules rules_;
  Steps steps_;
};

}  // namespace mpsrun
