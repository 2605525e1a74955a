// How tokens are chosen and where they end: a model's own settings, under the user's flags.
#pragma once

#include <map>

#include "data/text/answer_stream.h"
#include "generation/language_model.h"

namespace mpsrun {

// What is added to the scores of one step.
struct ScoreBias {
  std::map<int64_t, double> by_token{};
  std::vector<std::pair<int64_t, int64_t>> forbidden_ranges{};  // Each up to, and without, its second id.
  std::optional<int64_t> only_token{};                          // All others are forbidden.

  bool operator==(const ScoreBias&) const = default;
};

struct GenerationRules {
  GenerationSettings settings{};
  std::optional<int64_t> max_new_tokens{};
  std::vector<StopText> stops{};
  std::optional<int64_t> latest_first_timestamp{};
  int64_t end_of_text = 0;  // Whisper's lower ids are text.

  bool is_end_token(int64_t token) const { return std::ranges::count(settings.end_tokens, token) > 0; }

  // For the token after these, which start with the prompt's, in a text of at most `longest`.
  ScoreBias bias_after(const TokenIds& tokens, const Prompt& prompt, int64_t longest) const;

  // The same work for each token, and always this many. For timing.
  GenerationRules with_fixed_length(int64_t new_tokens) const;
};

// Throws BadInput, naming a setting that cannot be followed.
GenerationRules rules_from(const LanguageModel& model, const GenerationOptions& flags, Findings& findings);

}  // namespace mpsrun
