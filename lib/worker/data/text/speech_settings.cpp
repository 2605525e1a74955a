#include "data/text/speech_settings.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

constexpr int64_t most_samples_in_window = 100'000'000;

std::optional<int64_t> id_in(const Json& json) { return json.is_null() ? std::nullopt : std::optional(count_in(json)); }

void read(const Json& json, SpeechSettings& settings) {
  settings.samples_per_frame = count_in(json.at("samples_per_frame"));
  settings.frames_per_window = count_in(json.at("frames_per_window"));
  settings.frames_per_timestamp = count_in(json.at("frames_per_timestamp"));
  settings.first_timestamp = count_in(json.at("first_timestamp"));
  settings.latest_first_timestamp = id_in(member(json, "latest_first_timestamp"));
  for (const Json& token : json.at("prompt")) settings.usual_prompt.push_back(id_in(token));
  settings.language = id_in(member(json, "language"));
  settings.task = id_in(member(json, "task"));
  settings.translate = id_in(member(json, "translate"));
  for (const auto& [code, id] : json.at("languages").get_ref<const Json::object_t&>())
    settings.languages[code] = count_in(id);
  settings.language_names = json.at("language_names").get<std::map<std::string, std::string>>();
}

bool is_sound(const SpeechSettings& settings) {
  const auto precedes_timestamps = [&](std::optional<int64_t> id) { return id < settings.first_timestamp; };
  return settings.samples_per_frame > 0 && settings.frames_per_window > 0 && settings.frames_per_timestamp > 0 &&
         settings.frames_per_window <= most_samples_in_window / settings.samples_per_frame &&
         settings.no_speech() >= 0 && std::ranges::all_of(settings.usual_prompt, precedes_timestamps) &&
         std::ranges::all_of(std::array{settings.language, settings.task, settings.translate}, precedes_timestamps) &&
         std::ranges::all_of(settings.languages, [&](const auto& entry) { return precedes_timestamps(entry.second); });
}

}  // namespace

std::vector<std::optional<int64_t>> SpeechSettings::prompt_for(const std::optional<std::string>& spoken,
                                                               bool translates) const {
  if (!spoken && !translates) return usual_prompt;
  const std::string name = lowercase(trim(spoken.value_or("en")));
  if (languages.empty()) {
    if (translates || (name != "en" && name != "english"))
      throw Error(ExitCode::BadInput, "the model knows only English", "Export one whose name does not end in .en.");
    return usual_prompt;
  }
  const std::string code = language_names.contains(name) ? language_names.at(name) : name;
  if (spoken && !languages.contains(code))
    throw Error(ExitCode::BadInput, concat("the model knows no language '", excerpt(*spoken), '\''),
                "Its codes are " + join(texts_of(languages, [](const auto& entry) { return entry.first; }), " "));
  if (translates && !translate) throw Error(ExitCode::BadInput, "the model does not translate");
  std::vector<std::optional<int64_t>> prompt{spoken ? languages.at(code) : language};
  if (const std::optional<int64_t> asked = translates ? translate : task) prompt.push_back(asked);
  return prompt;
}

std::string SpeechSettings::language_in(const TokenIds& prompt) const {
  for (const auto& [code, id] : languages) {
    if (std::ranges::count(prompt, id) > 0) return code;
  }
  return "en";
}

SpeechSettings parse_speech_settings(std::string_view file) {
  const Json json = parse_json(file);
  SpeechSettings settings;
  reading_json("It must be as mpsrun export writes it.", [&] { read(json, settings); });
  if (!is_sound(settings)) throw Error(ExitCode::BadInput, "its sizes or its ids are out of range");
  return settings;
}

}  // namespace mpsrun
