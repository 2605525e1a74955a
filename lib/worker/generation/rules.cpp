#include "generation/rules.h"

#include <cmath>
#include <span>

#include "base/text.h"

namespace mpsrun {
namespace {

bool ends_with_tokens(const TokenIds& tokens, std::span<const int64_t> ending) {
  return ending.size() <= tokens.size() && std::ranges::equal(std::span(tokens).last(ending.size()), ending);
}

// Those that would complete a run of `size` tokens for the second time.
TokenIds repeating_tokens(const TokenIds& tokens, size_t size) {
  TokenIds found;
  for (size_t start = 0; size > 0 && start + size <= tokens.size(); ++start) {
    if (ends_with_tokens(tokens, std::span(tokens).subspan(start, size - 1))) found.push_back(tokens[start + size - 1]);
  }
  return found;
}

Sampling with_flags(Sampling sampling, const GenerationOptions& flags) {
  // In transformers they would do nothing for a model that does not sample.
  if (flags.temperature || flags.top_k || flags.top_p || flags.min_p) sampling.is_random = true;
  sampling.temperature = flags.temperature.value_or(sampling.temperature);
  sampling.top_k = flags.top_k.value_or(sampling.top_k);
  sampling.top_p = flags.top_p.value_or(sampling.top_p);
  sampling.min_p = flags.min_p.value_or(sampling.min_p);
  sampling.repetition_penalty = flags.repetition_penalty.value_or(sampling.repetition_penalty);
  if (sampling.temperature == 0) sampling.is_random = false;
  return sampling;
}

void refuse_settings(const std::vector<std::string>& settings, const std::string& hint) {
  if (!settings.empty())
    throw Error(ExitCode::BadInput, "the model's generation settings ask for what mpsrun cannot do: " + join(settings),
                hint);
}

}  // namespace

ScoreBias GenerationRules::bias_after(const TokenIds& tokens, int64_t prompt_length, int64_t longest) const {
  const int64_t length = std::ssize(tokens);
  ScoreBias bias;
  const auto forbid = [&](const TokenIds& forbidden) {
    for (const int64_t token : forbidden) bias.by_token[token] = -HUGE_VAL;
  };
  for (const auto& [sequence, amount] : settings.biases) {
    if (sequence.size() <= tokens.size() && ends_with_tokens(tokens, std::span(sequence).first(sequence.size() - 1)))
      bias.by_token[sequence.back()] += amount;
  }
  forbid(repeating_tokens(tokens, settings.no_repeat_ngram_size));
  if (length < (settings.min_new_tokens ? prompt_length + *settings.min_new_tokens : settings.min_length))
    forbid(settings.end_tokens);
  const bool forces_first = settings.forced_first && prompt_length == 1;
  if (forces_first && length == 1) bias = {.only_token = settings.forced_first};
  if (settings.forced_last && length == longest - 1) bias = {.only_token = settings.forced_last};
  forbid(settings.suppressed);
  if (length == prompt_length + (forces_first ? 1 : 0)) forbid(settings.suppressed_at_first);
  return bias;
}

GenerationRules GenerationRules::with_fixed_length(int64_t new_tokens) const {
  GenerationRules fixed{settings, new_tokens};
  fixed.settings.end_tokens.clear();
  return fixed;
}

GenerationRules rules_from(GenerationSettings settings, const GenerationOptions& flags, Findings& findings) {
  settings.sampling = with_flags(settings.sampling, flags);
  refuse_settings(settings.unsupported, "Take that out of its generation_config.json, and export it again.");
  if (settings.sampling.is_random) refuse_settings(settings.unsupported_in_sampling, "--temperature 0 is greedy.");
  if (flags.beams > 1) throw Error(ExitCode::BadInput, "beam search is not supported, so --beams takes only 1");
  if (!flags.beams && settings.beams > 1)
    refuse_settings({concat("num_beams = ", settings.beams)}, "--beams 1 does without beam search.");
  if (!flags.max_new_tokens && !settings.lengths.empty()) {
    findings.push_back({.kind = FindingKind::SettingIgnored,
                        .message = concat("the model's ", join(settings.lengths), " is not applied"),
                        .hint = "--max-new-tokens sets a limit."});
  }
  GenerationRules rules{settings, flags.max_new_tokens};
  for (const std::string& text : settings.stop_strings) rules.stops.push_back({text, true});
  for (const std::string& text : flags.stops) rules.stops.push_back({text, false});
  return rules;
}

}  // namespace mpsrun
