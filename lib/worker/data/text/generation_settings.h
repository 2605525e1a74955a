// A model's generation_config.json, with the meaning that transformers gives it.
#pragma once

#include "data/text/components.h"

namespace mpsrun {

// What is added to the score of a sequence's last token, once the others have come.
struct SequenceBias {
  TokenIds tokens;
  double bias = 0;
};

// How a token is chosen from its scores.
struct Sampling {
  bool is_random = false;  // Otherwise the highest wins.
  double temperature = 1;
  int64_t top_k = 50;  // 0 for all.
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;
  // Whisper writes a time stamp if all of those together are likelier than any other token.
  std::optional<int64_t> first_timestamp{};

  bool operator==(const Sampling&) const = default;
};

// When a beam search with enough finished texts gives up those that still run: transformers' early_stopping.
enum class BeamStopping : uint8_t { AtOnce, WhenUnlikelyToWin, WhenUnableToWin };

struct BeamSettings {
  int64_t count = 1;
  double length_penalty = 1;
  BeamStopping stopping = BeamStopping::WhenUnlikelyToWin;
  bool renormalizes = false;
};

struct GenerationSettings {
  Sampling sampling{};
  TokenIds end_tokens{};
  std::vector<std::string> stop_strings{};
  BeamSettings beams{};
  std::optional<int64_t> start_token{};  // Of a decoder that has a source.
  int64_t min_length = 0;                // With the prompt.
  std::optional<int64_t> min_new_tokens{};
  int64_t no_repeat_ngram_size = 0;
  int64_t source_no_repeat_ngram_size = 0;
  std::vector<SequenceBias> biases{};  // Bad words too.
  TokenIds suppressed{};
  TokenIds suppressed_at_first{};
  std::optional<int64_t> forced_first{};
  std::optional<int64_t> forced_last{};
  std::optional<int64_t> max_length{};  // With the prompt.
  std::optional<int64_t> max_new_tokens{};

  // Each as "name = value".
  std::vector<std::string> unsupported{};
  std::vector<std::string> unsupported_in_sampling{};
  std::vector<std::string> unsupported_in_search{};

  // Every id that a setting gives a score to, or -1.
  int64_t highest_scored_id() const;
};

// Throws BadInput.
GenerationSettings parse_generation_settings(std::string_view file);

}  // namespace mpsrun
