#include <map>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "base/unicode.h"
#include "data/text/components.h"

namespace mpsrun {
namespace {

Normalizer replacing(const Pattern& pattern, const std::string& with) {
  return [pattern, with](const AlignedText& text) { return text.replaced(pattern, with); };
}

Normalizer in_sequence(const std::vector<Normalizer>& steps) {
  return [steps](AlignedText text) {
    for (const Normalizer& step : steps) text = step(std::move(text));
    return text;
  };
}

Normalizer to_form(NormalForm form) {
  return [form](const AlignedText& text) { return text.in_form(form); };
}

// BERT's own ranges, which leave out a few of Unicode's.
AlignedText with_spaces_around_ideographs(const AlignedText& text) {
  static const Pattern ideograph(
      R"([\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}\x{2A700}-\x{2B81F})"
      R"(\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}])");
  AlignedText spaced;
  for (const Stretch& stretch : ideograph.cut(text.text())) {
    if (stretch.is_match) {
      spaced.append_for(concat(' ', stretch.text, ' '), text, stretch.text);
    } else {
      spaced.append(text, stretch.text);
    }
  }
  return spaced;
}

Normalizer read_bert_normalizer(const Json& json) {
  std::vector<Normalizer> steps;
  if (flag_or(json, "clean_text", true)) {
    steps.push_back(replacing(Pattern(R"((?![\t\n\r])[\p{Cc}\p{Cf}\p{Co}\x{FFFD}])"), ""));
    steps.push_back(replacing(Pattern(R"(\s)"), " "));
  }
  if (flag_or(json, "handle_chinese_chars", true)) steps.emplace_back(with_spaces_around_ideographs);
  const bool lowers = flag_or(json, "lowercase", true);
  if (flag_or(json, "strip_accents", lowers))
    steps.insert(steps.end(), {to_form(NormalForm::Nfd), replacing(Pattern(R"(\p{Mn})"), "")});
  if (lowers) steps.emplace_back(&AlignedText::in_lower_case);
  return in_sequence(steps);
}

Normalizer read_strip(const Json& json) {
  std::vector<Normalizer> steps;
  if (flag_or(json, "strip_left", true)) steps.push_back(replacing(Pattern(R"(\A\s+)"), ""));
  if (flag_or(json, "strip_right", true)) steps.push_back(replacing(Pattern(R"((?<!\s)\s+\z)"), ""));
  return in_sequence(steps);
}

}  // namespace

Normalizer read_normalizer(const Json& json) {
  static const std::map<std::string, NormalForm> forms{
      {"NFC", NormalForm::Nfc}, {"NFD", NormalForm::Nfd}, {"NFKC", NormalForm::Nfkc}, {"NFKD", NormalForm::Nfkd}};
  if (json.is_null()) return in_sequence({});
  const auto type = json.at("type").get<std::string>();
  if (forms.contains(type)) return to_form(forms.at(type));
  if (type == "BertNormalizer") return read_bert_normalizer(json);
  if (type == "Lowercase") return &AlignedText::in_lower_case;
  if (type == "StripAccents") return replacing(Pattern(R"(\p{M})"), "");
  if (type == "Strip") return read_strip(json);
  if (type == "Replace") return replacing(read_pattern(json.at("pattern")), json.at("content").get<std::string>());
  if (type == "Precompiled") return read_character_map(json.at("precompiled_charsmap").get<std::string>());
  if (type == "Prepend")
    return [start = json.at("prepend").get<std::string>()](const AlignedText& text) {
      return text.text().empty() ? text : text.after(start);
    };
  if (type != "Sequence") throw unsupported("normalizer", type);
  std::vector<Normalizer> steps;
  for (const Json& step : json.at("normalizers")) steps.push_back(read_normalizer(step));
  return in_sequence(steps);
}

}  // namespace mpsrun
