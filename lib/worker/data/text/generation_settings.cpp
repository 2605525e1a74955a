#include "data/text/generation_settings.h"

#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

double number_between(const Json& json, double least, double most) {
  if (!json.is_number() || json.get<double>() < least || json.get<double>() > most)
    throw Error(ExitCode::BadInput, concat(excerpt(print_json(json)), " is not a number from ", least, " to ", most));
  return json.get<double>();
}

// One id, or a list.
TokenIds ids_in(const Json& json) {
  if (!json.is_array()) return {count_in(json)};
  TokenIds ids;
  for (const Json& id : json) ids.push_back(count_in(id));
  return ids;
}

TokenIds sequence_in(const Json& json) {
  if (!json.is_array() || json.empty())
    throw Error(ExitCode::BadInput, excerpt(print_json(json)) + " is no sequence of ids");
  return ids_in(json);
}

// They change no token of a language model's one answer.
bool is_without_effect(const std::string& key) {
  static const std::set<std::string> keys = [] {
    const std::vector<std::string> names = split(
        "_from_model_config _commit_hash transformers_version bos_token_id pad_token_id use_cache "
        "cache_config max_cache_len compile_config disable_compile continuous_batching_config low_memory "
        "prefill_chunk_size output_attentions output_hidden_states output_scores output_logits return_dict_in_generate "
        "remove_invalid_values diversity_penalty "
        "is_assistant use_mtp num_assistant_tokens num_assistant_tokens_schedule assistant_confidence_threshold "
        "prompt_lookup_num_tokens max_matching_ngram_size assistant_early_exit assistant_lookbehind target_lookbehind",
        ' ');
    return std::set(names.begin(), names.end());
  }();
  return keys.contains(key);
}

// Of a setting that is not supported: whether this value turns it off.
bool is_turned_off(const std::string& key, const Json& value) {
  static const std::map<std::string, Json> neutral{
      {"typical_p", 1},           {"epsilon_cutoff", 0}, {"eta_cutoff", 0},        {"encoder_repetition_penalty", 1},
      {"guidance_scale", 1},      {"penalty_alpha", 0},  {"token_healing", false}, {"num_beam_groups", 1},
      {"num_return_sequences", 1}};
  if (key == "cache_implementation") return value != "quantized";
  return neutral.contains(key) && neutral.at(key) == value;
}

class SettingsReader {
 public:
  GenerationSettings run(const Json& json) {
    for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
      if (!value.is_null()) about(key, [&, &name = key, &given = value] { read(name, given); });
    }
    for (TokenIds& word : bad_words_) {
      const bool is_end_token = word.size() == 1 && std::ranges::count(settings_.end_tokens, word.front()) > 0;
      if (!is_end_token) settings_.biases.push_back({std::move(word), -HUGE_VAL});
    }
    if (settings_.sampling.temperature == 0) settings_.sampling.is_random = false;
    return settings_;
  }

 private:
  void read(const std::string& key, const Json& value) {
    if (read_sampling(key, value) || read_search(key, value) || read_length(key, value) || read_rule(key, value) ||
        is_without_effect(key) || is_turned_off(key, value))
      return;
    const std::string shown = concat(excerpt(key), " = ", excerpt(print_json(value)));
    if (key == "num_beam_groups") {
      settings_.unsupported_in_search.push_back(shown);
    } else if (key == "typical_p" || key == "epsilon_cutoff" || key == "eta_cutoff" || key == "top_h") {
      settings_.unsupported_in_sampling.push_back(shown);
    } else {
      settings_.unsupported.push_back(shown);
    }
  }

  bool read_sampling(const std::string& key, const Json& value) {
    Sampling& sampling = settings_.sampling;
    if (key == "do_sample") {
      sampling.is_random = value.get<bool>();
    } else if (key == "temperature") {
      sampling.temperature = number_between(value, 0, 1e6);
    } else if (key == "top_k") {
      sampling.top_k = count_in(value);
    } else if (key == "top_p") {
      sampling.top_p = number_between(value, 0, 1);
    } else if (key == "min_p") {
      sampling.min_p = number_between(value, 0, 1);
    } else if (key == "repetition_penalty") {
      sampling.repetition_penalty = number_between(value, 1e-6, 1e6);
    } else {
      return false;
    }
    return true;
  }

  bool read_search(const std::string& key, const Json& value) {
    BeamSettings& beams = settings_.beams;
    if (key == "num_beams") {
      beams.count = count_in(value);
    } else if (key == "length_penalty") {
      beams.length_penalty = number_between(value, -100, 100);
    } else if (key == "early_stopping" && value == "never") {
      beams.stopping = BeamStopping::WhenUnableToWin;
    } else if (key == "early_stopping") {
      beams.stopping = value.get<bool>() ? BeamStopping::AtOnce : BeamStopping::WhenUnlikelyToWin;
    } else if (key == "renormalize_logits") {
      beams.renormalizes = value.get<bool>();
    } else {
      return false;
    }
    return true;
  }

  bool read_length(const std::string& key, const Json& value) {
    if (key == "min_length") {
      settings_.min_length = count_in(value);
    } else if (key == "min_new_tokens") {
      settings_.min_new_tokens = count_in(value);
    } else if (key == "max_length") {
      settings_.max_length = count_in(value);
    } else if (key == "max_new_tokens") {
      settings_.max_new_tokens = count_in(value);
    } else {
      return false;
    }
    return true;
  }

  bool read_rule(const std::string& key, const Json& value) {
    if (key == "eos_token_id") {
      settings_.end_tokens = ids_in(value);
    } else if (key == "stop_strings") {
      settings_.stop_strings =
          value.is_array() ? value.get<std::vector<std::string>>() : std::vector{value.get<std::string>()};
      if (std::ranges::count(settings_.stop_strings, "") > 0) throw Error(ExitCode::BadInput, "one is empty");
    } else if (key == "decoder_start_token_id") {
      settings_.start_token = count_in(value);
    } else if (key == "encoder_no_repeat_ngram_size") {
      settings_.source_no_repeat_ngram_size = count_in(value);
    } else if (key == "no_repeat_ngram_size") {
      settings_.no_repeat_ngram_size = count_in(value);
    } else if (key == "bad_words_ids") {
      for (const Json& word : value) bad_words_.push_back(sequence_in(word));
    } else if (key == "sequence_bias") {
      for (const Json& pair : value) add_bias({sequence_in(pair.at(0)), number_between(pair.at(1), -1e30, 1e30)});
    } else if (key == "suppress_tokens") {
      settings_.suppressed = ids_in(value);
    } else if (key == "begin_suppress_tokens") {
      settings_.suppressed_at_first = ids_in(value);
    } else if (key == "forced_bos_token_id") {
      settings_.forced_first = count_in(value);
    } else if (key == "forced_eos_token_id") {
      settings_.forced_last = std::ranges::min(value.is_array() ? sequence_in(value) : ids_in(value));
    } else {
      return false;
    }
    return true;
  }

  // The last for a sequence counts.
  void add_bias(SequenceBias bias) {
    std::erase_if(settings_.biases, [&](const SequenceBias& earlier) { return earlier.tokens == bias.tokens; });
    settings_.biases.push_back(std::move(bias));
  }

  GenerationSettings settings_;
  std::vector<TokenIds> bad_words_;
};

}  // namespace

int64_t GenerationSettings::highest_scored_id() const {
  int64_t highest =
      std::max({forced_first.value_or(-1), forced_last.value_or(-1), sampling.first_timestamp.value_or(-1)});
  for (const SequenceBias& sequence : biases) highest = std::max(highest, std::ranges::max(sequence.tokens));
  return highest;
}

GenerationSettings parse_generation_settings(std::string_view file) {
  const Json json = parse_json(file);
  GenerationSettings settings;
  reading_json("It must be as transformers writes it.", [&] { settings = SettingsReader().run(json); });
  return settings;
}

}  // namespace mpsrun
