// A Whisper file's speech.json: how a recording is cut into frames, and the tokens of languages and time stamps.
#pragma once

#include <map>

#include "data/text/components.h"

namespace mpsrun {

struct SpeechSettings {
  int64_t samples_per_frame = 0;
  int64_t frames_per_window = 0;
  int64_t frames_per_timestamp = 0;
  int64_t first_timestamp = 0;                      // The id of <|0.00|>. All higher ones are time stamps too.
  std::optional<int64_t> latest_first_timestamp{};  // Counted from that one.

  // What follows the start token unless a flag says otherwise. An empty place is for the language that is heard.
  std::vector<std::optional<int64_t>> usual_prompt{};
  std::optional<int64_t> language{};
  std::optional<int64_t> task{};
  std::optional<int64_t> translate{};
  std::map<std::string, int64_t> languages{};           // By code. A model for English alone has none.
  std::map<std::string, std::string> language_names{};  // "german" gives "de".

  int64_t no_timestamps() const { return first_timestamp - 1; }
  int64_t no_speech() const { return first_timestamp - 2; }

  // Under --language and --translate. Throws BadInput.
  std::vector<std::optional<int64_t>> prompt_for(const std::optional<std::string>& spoken, bool translates) const;

  std::string language_in(const TokenIds& prompt) const;
};

// Throws BadInput.
SpeechSettings parse_speech_settings(std::string_view file);

}  // namespace mpsrun
