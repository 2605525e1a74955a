#include "data/text/detokenizer.h"

#include <nlohmann/json.hpp>

#include "base/limits.h"
#include "base/text.h"

namespace mpsrun {

Detokenizer::Detokenizer(const Json& json, const Tokenizer& tokenizer)
    : decoder_(std::make_shared<Json>(member(json, "decoder"))) {
  reading_json("", [&] {
    read_decoder(*decoder_);
    const Json& vocabulary = json.at("model").at("vocab");
    tokens_.reserve(vocabulary.size());
    if (vocabulary.is_array()) {
      for (const Json& entry : vocabulary) tokens_.emplace(std::ssize(tokens_), entry.at(0).get<std::string>());
    } else {
      for (const auto& [token, id] : vocabulary.get_ref<const Json::object_t&>()) tokens_[count_in(id)] = token;
    }
    for (const Json& entry : member(json, "added_tokens")) {
      const auto content = entry.at("content").get<std::string>();
      const std::string shown = flag_or(entry, "normalized", false) ? tokenizer.normalized(content) : content;
      tokens_[count_in(entry.at("id"))] = shown;
      if (flag_or(entry, "special", false)) tokens_.erase(count_in(entry.at("id")));
    }
  });
}

TextStream::TextStream(const Detokenizer& detokenizer)
    : detokenizer_(detokenizer), steps_(read_decoder(*detokenizer.decoder_)) {}

// A model may have more ids than its tokenizer has tokens.
std::string TextStream::take(int64_t id) {
  const auto token = detokenizer_.tokens_.find(id);
  return token == detokenizer_.tokens_.end() ? "" : pass_through_steps({token->second}, false);
}

std::string TextStream::finish() { return pass_through_steps({}, true); }

std::string TextStream::pass_through_steps(TokenTexts tokens, bool finishes) {
  for (const auto& step : steps_) {
    size_t bytes = 0;
    const auto keep = [&](const TokenTexts& results) {
      for (const std::string& result : results) require_within(Limit::LineBytes, bytes += result.size());
      tokens.insert(tokens.end(), results.begin(), results.end());
    };
    for (const std::string& token : std::exchange(tokens, {})) keep(step->take(token));
    if (finishes) keep(step->finish());
  }
  return join(tokens, "");
}

}  // namespace mpsrun
