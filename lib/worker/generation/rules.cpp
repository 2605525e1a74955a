#include "generation/rules.h"

#include <cmath>
#include <span>

#include "base/text.h"

namespace mpsrun {
namespace {

bool ends_with_tokens(const TokenIds& tokens, std::span<const int64_t> ending) {
  return ending.size() <= tokens.size() && std::ranges::equal(std::span(tokens).last(ending.size()), ending);
}

// Those that would complete a run of `size` tokens that `earlier` has.
TokenIds repeating_tokens(const TokenIds& tokens, size_t size, const TokenIds& earlier) {
  TokenIds found;
  for (size_t start = 0; size > 0 && start + size <= earlier.size(); ++start) {
    if (ends_with_tokens(tokens, std::span(earlier).subspan(start, size - 1)))
      found.push_back(earlier[start + size - 1]);
  }
  return found;
}

// A text starts with a time stamp. They come in pairs, the end of one segment and the start of the next, and never go
// back.
void forbid_by_timestamps(const GenerationRules& rules, int64_t first, std::span<const int64_t> answer,
                          ScoreBias& bias) {
  const auto is_stamp = [&](int64_t token) { return token >= first; };
  auto& ranges = bias.forbidden_ranges;
  ranges.emplace_back(first - 1, first);
  if (answer.empty()) {
    ranges.emplace_back(0, first);
    if (rules.latest_first_timestamp) ranges.emplace_back(first + *rules.latest_first_timestamp + 1, INT64_MAX);
    return;
  }
  const bool ends_segment = is_stamp(answer.back()) && answer.size() > 1 && !is_stamp(answer.end()[-2]);
  if (ends_segment) ranges.emplace_back(0, rules.end_of_text);
  if (is_stamp(answer.back()) && !ends_segment) ranges.emplace_back(first, INT64_MAX);
  const int64_t latest = std::ranges::max(answer);
  if (is_stamp(latest)) ranges.emplace_back(first, latest + (ends_segment ? 0 : 1));
}

// A model with a source was made for answers of its own length. A language model's is seldom meant.
std::optional<int64_t> own_limit(const LanguageModel& model, Findings& findings) {
  const GenerationSettings& settings = model.settings();
  const std::optional<int64_t> stated = settings.max_new_tokens ? settings.max_new_tokens : settings.max_length;
  if (!stated) return std::nullopt;
  // transformers does not count Whisper's prompt.
  const bool counts_start_token = !settings.max_new_tokens && model.source_kind() != SourceKind::Recording;
  if (model.encoder() != nullptr) return std::max<int64_t>(1, *stated - (counts_start_token ? 1 : 0));
  findings.push_back({.kind = FindingKind::SettingIgnored,
                      .message = concat("the model's ", settings.max_new_tokens ? "max_new_tokens" : "max_length",
                                        " = ", *stated, " is not applied"),
                      .hint = "--max-new-tokens sets a limit."});
  return std::nullopt;
}

void refuse_settings(const std::vector<std::string>& settings, const std::string& hint) {
  if (!settings.empty())
    throw Error(ExitCode::BadInput, "the model's generation settings ask for what mpsrun cannot do: " + join(settings),
                hint);
}

void require_plain_search(const GenerationSettings& settings) {
  constexpr int64_t most_beams = 64;
  refuse_settings(settings.unsupported_in_search, "--beams 1 does without beam search.");
  if (settings.sampling.is_random)
    throw Error(ExitCode::BadInput, "beam search does not sample",
                "Add --temperature 0 to search, or --beams 1 to sample.");
  if (settings.beams.count > most_beams)
    throw Error(ExitCode::BadInput, concat("a search has at most ", most_beams, " beams"));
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

}  // namespace

ScoreBias GenerationRules::bias_after(const TokenIds& tokens, const Prompt& prompt, int64_t longest) const {
  const int64_t prompt_length = std::ssize(prompt.tokens);
  const int64_t length = std::ssize(tokens);
  ScoreBias bias;
  const auto forbid = [&](const TokenIds& forbidden) {
    for (const int64_t token : forbidden) bias.by_token[token] = -HUGE_VAL;
  };
  for (const auto& [sequence, amount] : settings.biases) {
    if (sequence.size() <= tokens.size() && ends_with_tokens(tokens, std::span(sequence).first(sequence.size() - 1)))
      bias.by_token[sequence.back()] += amount;
  }
  forbid(repeating_tokens(tokens, settings.no_repeat_ngram_size, tokens));
  forbid(repeating_tokens(tokens, settings.source_no_repeat_ngram_size, prompt.text_ids()));
  if (length < (settings.min_new_tokens ? prompt_length + *settings.min_new_tokens : settings.min_length))
    forbid(settings.end_tokens);
  const bool forces_first = settings.forced_first && prompt_length == 1;
  if (forces_first && length == 1) bias = {.only_token = settings.forced_first};
  if (settings.forced_last && length == longest - 1) bias = {.only_token = settings.forced_last};
  forbid(settings.suppressed);
  if (length == prompt_length + (forces_first ? 1 : 0)) forbid(settings.suppressed_at_first);
  if (const std::optional<int64_t> first = settings.sampling.first_timestamp)
    forbid_by_timestamps(*this, *first, std::span(tokens).subspan(prompt_length), bias);
  return bias;
}

GenerationRules GenerationRules::with_fixed_length(int64_t new_tokens) const {
  GenerationRules fixed = *this;
  fixed.max_new_tokens = new_tokens;
  fixed.stops.clear();
  fixed.settings.end_tokens.clear();
  return fixed;
}

GenerationRules rules_from(const LanguageModel& model, const GenerationOptions& flags, Findings& findings) {
  GenerationSettings settings = model.settings();
  settings.sampling = with_flags(settings.sampling, flags);
  refuse_settings(settings.unsupported, "Take that out of its generation_config.json, and export it again.");
  if (settings.sampling.is_random) refuse_settings(settings.unsupported_in_sampling, "--temperature 0 is greedy.");
  settings.beams.count = flags.beams.value_or(settings.beams.count);
  if (settings.beams.count > 1) require_plain_search(settings);
  GenerationRules rules{settings, flags.max_new_tokens ? flags.max_new_tokens : own_limit(model, findings)};
  rules.latest_first_timestamp = model.speech().latest_first_timestamp;
  rules.end_of_text = settings.end_tokens.empty() ? 0 : settings.end_tokens.front();
  for (const std::string& text : settings.stop_strings) rules.stops.push_back({text, true});
  for (const std::string& text : flags.stops) rules.stops.push_back({text, false});
  return rules;
}

}  // namespace mpsrun
