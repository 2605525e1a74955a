#include "tasks/arguments/several_calls.h"

#include "base/text.h"

namespace mpsrun {
namespace {

// Those of transformers' pipeline for questions, with which its models are trained.
constexpr int64_t usual_overlap = 128;
constexpr int64_t question_window = 384;

}  // namespace

TextWindows windows_for_entities(const TextBinder& binder, const std::vector<TextParts>& texts) {
  if (texts.size() != 1) throw Error(ExitCode::BadInput, "entities are found in one text, and not in a pair");
  const std::optional<int64_t> most = binder.most_tokens();
  return {binder.tokenizer(),
          whole_text(texts.front()),
          std::nullopt,
          {most, std::min(most.value_or(0) / 4, usual_overlap)}};
}

TextWindows windows_for_question(const TextBinder& binder, const std::vector<TextParts>& texts,
                                 std::optional<int64_t> asked) {
  if (texts.size() != 2)
    throw Error(ExitCode::BadInput, "the model needs a question and a passage",
                "Give --text twice. In a batch, one --text is the question for all items.");
  const Tokenizer& tokenizer = binder.tokenizer();
  const TokenIds question = tokenizer.encode_marked({whole_text(texts.front())});
  if (question.empty()) throw Error(ExitCode::BadInput, "its question is empty");
  const int64_t most = binder.most_tokens().value_or(INT32_MAX);
  const int64_t usual = asked ? most : std::min(most, question_window);
  const int64_t overlap = std::min(usual / 2, usual_overlap);
  const int64_t beside = std::ssize(tokenizer.framed({question, {}}).ids);
  const int64_t length = beside + overlap < usual ? usual : std::min(most, beside + usual);
  TextWindows windows(tokenizer, whole_text(texts.back()), question, {length, overlap});
  if (windows.all().front().count == 0) throw Error(ExitCode::BadInput, "its passage is empty");
  return windows;
}

std::vector<std::string> sentences_for_classes(const TextOptions& options, const std::string& usual) {
  const std::string& sentence = options.class_template.empty() ? usual : options.class_template;
  return texts_of(options.classes, [&](const std::string& name) { return replace_all(sentence, "{}", name); });
}

std::vector<Tokens> pairs_for_classes(const TextBinder& binder, const std::vector<TextParts>& texts,
                                      const TextOptions& options) {
  if (texts.size() != 1) throw Error(ExitCode::BadInput, "--classes takes one text, and not a pair");
  const std::string text = whole_text(texts.front());
  if (trim(text).empty()) throw Error(ExitCode::BadInput, "its text is empty");
  std::vector<Tokens> pairs;
  for (const std::string& hypothesis : sentences_for_classes(options, "This example is {}."))
    pairs.push_back(binder.tokens_of(parts_of({text, hypothesis}), PairCut::First));
  return pairs;
}

}  // namespace mpsrun
