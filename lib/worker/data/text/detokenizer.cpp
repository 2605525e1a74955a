#include "data/text/detokenizer.h"

#include <nlohmann/json.hpp>

#include "base/limits.h"
#include "base/text.h"

namespace mpsrun {
namespace {

std::string pass_through(const DecodingSteps& steps, TokenTexts tokens, bool finishes) {
  for (const auto& step : steps) {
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

}  // namespace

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
      if (flag_or(entry, "special", false)) special_ids_.insert(count_in(entry.at("id")));
    }
  });
}

std::string Detokenizer::spell_out(std::span<const int64_t> ids) const {
  TokenTexts tokens;
  for (const int64_t id : ids) {
    if (tokens_.contains(id)) tokens.push_back(tokens_.at(id));
  }
  return pass_through(read_decoder(*decoder_), tokens, true);
}

std::string Detokenizer::decode(std::span<const int64_t> ids) const {
  TokenIds plain(ids.begin(), ids.end());
  std::erase_if(plain, [&](int64_t id) { return special_ids_.contains(id); });
  return spell_out(plain);
}

TextStream::TextStream(const Detokenizer& detokenizer)
    : detokenizer_(detokenizer), steps_(read_decoder(*detokenizer.decoder_)) {}

// A model may have more ids than its tokenizer has tokens.
std::string TextStream::take(int64_t id) {
  const auto token = detokenizer_.tokens_.find(id);
  return token == detokenizer_.tokens_.end() || detokenizer_.special_ids_.contains(id)
             ? ""
             : pass_through(steps_, {token->second}, false);
}

std::string TextStream::finish() { return pass_through(steps_, {}, true); }

}  // namespace mpsrun
