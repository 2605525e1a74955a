#include <map>
#include <nlohmann/json.hpp>

#include "base/limits.h"
#include "base/text.h"
#include "base/unicode.h"
#include "data/text/components.h"

namespace mpsrun {
namespace {

// What becomes of a match.
enum class Behavior : uint8_t { Removed, Isolated, MergedWithPrevious, MergedWithNext, Contiguous };

constexpr const char* punctuation = R"([\p{P}!-/:-@\[-`{-~])";

Behavior behavior_in(const Json& json) {
  static const std::map<std::string, Behavior> behaviors{{"Removed", Behavior::Removed},
                                                         {"Isolated", Behavior::Isolated},
                                                         {"MergedWithPrevious", Behavior::MergedWithPrevious},
                                                         {"MergedWithNext", Behavior::MergedWithNext},
                                                         {"Contiguous", Behavior::Contiguous}};
  const std::string name = text_or(json, "behavior", "Isolated");
  if (!behaviors.contains(name)) throw unsupported("behavior of a split", name);
  return behaviors.at(name);
}

bool joins(bool first_is_match, bool second_is_match, Behavior behavior) {
  if (behavior == Behavior::MergedWithPrevious) return !first_is_match && second_is_match;
  if (behavior == Behavior::MergedWithNext) return first_is_match && !second_is_match;
  return behavior == Behavior::Contiguous && first_is_match == second_is_match;
}

PreTokenizer splitting(const Pattern& pattern, Behavior behavior, bool inverts = false) {
  return [=](const Word& word) {
    std::vector<Word> words;
    bool last_was_match = false;
    for (const Stretch& stretch : pattern.cut(word.aligned.text())) {
      const bool is_match = stretch.is_match != inverts;
      if (is_match && behavior == Behavior::Removed) continue;
      if (words.empty() || !joins(last_was_match, is_match, behavior))
        words.push_back({{}, word.starts_text && stretch.text.data() == word.aligned.text().data()});
      words.back().aligned.append(word.aligned, stretch.text);
      last_was_match = is_match;
    }
    return words;
  };
}

PreTokenizer splitting_in_sequence(const std::vector<PreTokenizer>& steps) {
  return [steps](const Word& whole) {
    std::vector<Word> words{whole};
    for (const PreTokenizer& step : steps) {
      size_t bytes = 0;
      for (const Word& word : std::exchange(words, {})) {
        for (Word& part : step(word)) {
          require_within(Limit::LineBytes, bytes += part.aligned.text().size());
          words.push_back(std::move(part));
        }
      }
    }
    return words;
  };
}

std::vector<Word> as_visible_bytes(const Word& word) {
  static const std::vector<std::string> characters = texts_of(visible_bytes(), utf8_of);
  Word visible{{}, word.starts_text};
  for (const char& byte : word.aligned.text())
    visible.aligned.append_for(characters.at(static_cast<unsigned char>(byte)), word.aligned, {&byte, 1});
  return {visible};
}

PreTokenizer read_byte_level(const Json& json) {
  std::vector<PreTokenizer> steps;
  if (flag_or(json, "add_prefix_space", true)) {
    steps.emplace_back([](const Word& word) {
      const AlignedText& own = word.aligned;
      return std::vector<Word>{{own.text().starts_with(' ') ? own : own.after(" "), word.starts_text}};
    });
  }
  if (flag_or(json, "use_regex", true))
    steps.push_back(splitting(Pattern(R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)"),
                              Behavior::Isolated));
  steps.emplace_back(as_visible_bytes);
  return splitting_in_sequence(steps);
}

PreTokenizer read_metaspace(const Json& json) {
  const auto mark = json.at("replacement").get<std::string>();
  if (characters_of(mark).size() != 1) throw unsupported("mark for a space", mark);
  const std::string scheme =
      flag_or(json, "add_prefix_space", true) ? text_or(json, "prepend_scheme", "always") : "never";
  if (scheme != "always" && scheme != "first" && scheme != "never") throw unsupported("prepend_scheme", scheme);
  const PreTokenizer marking = [mark, scheme, space = Pattern(" ")](const Word& word) {
    const AlignedText marked = word.aligned.replaced(space, mark);
    const bool prepends =
        (scheme == "always" || (scheme == "first" && word.starts_text)) && !marked.text().starts_with(mark);
    return std::vector<Word>{{prepends ? marked.after(mark) : marked, word.starts_text}};
  };
  return flag_or(json, "split", true)
             ? splitting_in_sequence({marking, splitting(Pattern::literal(mark), Behavior::MergedWithNext)})
             : marking;
}

}  // namespace

PreTokenizer read_pre_tokenizer(const Json& json) {
  if (json.is_null()) return splitting_in_sequence({});
  const auto type = json.at("type").get<std::string>();
  if (type == "ByteLevel") return read_byte_level(json);
  if (type == "Metaspace") return read_metaspace(json);
  if (type == "Split")
    return splitting(read_pattern(json.at("pattern")), behavior_in(json), flag_or(json, "invert", false));
  if (type == "Punctuation") return splitting(Pattern(punctuation), behavior_in(json));
  if (type == "WhitespaceSplit") return splitting(Pattern(R"(\s)"), Behavior::Removed);
  if (type == "Whitespace")
    return splitting(Pattern(R"([\w\x{200C}\x{200D}]+|[^\w\x{200C}\x{200D}\s]+)"), Behavior::Removed, true);
  if (type == "Digits")
    return splitting(Pattern(R"(\p{N})"),
                     flag_or(json, "individual_digits", false) ? Behavior::Isolated : Behavior::Contiguous);
  if (type == "BertPreTokenizer")
    return splitting_in_sequence(
        {splitting(Pattern(R"(\s)"), Behavior::Removed), splitting(Pattern(punctuation), Behavior::Isolated)});
  if (type != "Sequence") throw unsupported("pre-tokenizer", type);
  std::vector<PreTokenizer> steps;
  for (const Json& step : json.at("pretokenizers")) steps.push_back(read_pre_tokenizer(step));
  return splitting_in_sequence(steps);
}

}  // namespace mpsrun
