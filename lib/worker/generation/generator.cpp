#include "generation/generator.h"

#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/foreign_elements.h"
#include "generation/choosing.h"

namespace mpsrun {

void require_room(const TokenIds& prompt, const DecoderForm& form) {
  if (prompt.empty()) throw Error(ExitCode::BadInput, "the prompt has no tokens");
  if (std::ssize(prompt) >= form.context())
    throw Error(ExitCode::BadInput,
                concat("the prompt has ", count_of(prompt.size(), "token"), ", and the model's context holds ",
                       form.context(), ", with the answer"),
                "Shorten it.");
}

Generated Generator::generate(const GenerationRequest& request) {
  require_room(request.prompt.tokens, model().form());
  steps_.begin(request, request.rules ? *request.rules : rules_);
  return steps_.rules().settings.beams.count > 1 ? search_with_beams(steps_) : write_token_by_token(steps_);
}

std::pair<at::Tensor, Generated> Generator::predict(const GenerationRequest& request) {
  steps_.begin(request, rules_);
  at::Tensor logits;
  steps_.with_recovery([&] {
    steps_.feed();
    steps_.require_scored_tokens();
    logits = on_cpu(steps_.logits());
    steps_.confirm();
    steps_.clock.note_token();
    if (request.checks_new_token(0) || steps_.is_unchecked_shape(steps_.last_call()))
      steps_.check({{steps_.last_call(), logits}});
  });
  if (!logits.max().isfinite().item<bool>()) throw no_finite_score(logits);
  return {logits.flatten().to(at::kFloat, false, true), steps_.finish({}, "")};
}

at::Tensor Generator::logits_of(const Prompt& text, int64_t first, int64_t end) {
  const GenerationRequest request{.prompt = text, .keeps_caches = first > 0};
  steps_.begin(request, rules_);
  at::Tensor logits;
  steps_.with_recovery([&] { logits = steps_.logits_of_all(first, end); });
  return logits;
}

}  // namespace mpsrun
