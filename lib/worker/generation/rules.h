// How tokens are chosen and where they end: a model's own settings, under the user's flags.
#pragma once

#include <map>

#include "data/text/answer_stream.h"
#include "data/text/generation_settings.h"
#include "protocol/finding.h"
#include "protocol/options.h"

namespace mpsrun {

// What is added to the scores of one step.
struct ScoreBias {
  std::map<int64_t, double> by_token{};
  std::optional<int64_t> only_token{};  // All others are forbidden.

  bool operator==(const ScoreBias&) const = default;
};

struct GenerationRules {
  GenerationSettings settings{};
  std::optional<int64_t> max_new_tokens{};
  std::vector<StopText> stops{};

  bool is_end_token(int64_t token) const { return std::ranges::count(settings.end_tokens, token) > 0; }

  // For the token after these, of which the first `prompt_length` are the prompt, in a text of at most `longest`.
  ScoreBias bias_after(const TokenIds& tokens, int64_t prompt_length, int64_t longest) const;

  // The same work for each token, and always this many. For timing.
  GenerationRules with_fixed_length(int64_t new_tokens) const;
};

// Throws BadInput, naming a setting that cannot be followed.
GenerationRules rules_from(GenerationSettings settings, const GenerationOptions& flags, Findings& findings);

}  // namespace mpsrun
