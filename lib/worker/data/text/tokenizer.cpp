#include "data/text/tokenizer.h"

#include <nlohmann/json.hpp>

#include "base/limits.h"
#include "base/text.h"
#include "base/unicode.h"
#include "base/wording.h"
#include "data/text/token_stream.h"

namespace mpsrun {
namespace {

constexpr const char* format_hint =
    "It must be a Hugging Face tokenizer.json, as tokenizer.save_pretrained writes one.";

// Older files name no type.
std::string type_of_model(const Json& json) {
  if (json.contains("type")) return json.at("type").get<std::string>();
  if (json.contains("merges")) return "BPE";
  if (json.contains("max_input_chars_per_word")) return "WordPiece";
  return json.at("vocab").is_array() ? "Unigram" : "WordLevel";
}

WordEncoder read_model(const Json& json) {
  const std::string type = type_of_model(json);
  if (type == "WordPiece") return read_word_piece(json);
  if (type == "BPE") return read_byte_pairs(json);
  if (type == "Unigram" || type == "Marian") return read_unigram(json);
  throw unsupported("model", type);
}

// Whether a pattern skips any text to reach something, as "<.*>" and "<[^>]*>" do.
bool has_far_pattern(const Json& steps) {
  static const Pattern far(R"(\.[*+]|\[\^[^\]]*\][*+]\??[^|)\[])");
  if (steps.is_object() && steps.contains("Regex"))
    return std::ranges::any_of(far.cut(text_of(steps.at("Regex"))), &Stretch::is_match);
  return steps.is_structured() && std::ranges::any_of(steps, has_far_pattern);
}

// Neither is counted much beyond the end of the shorter.
size_t shorter_of_pair(std::vector<TokenStream>& pair) {
  while (true) {
    const size_t shorter = pair[0].count() > pair[1].count() ? 1 : 0;
    if (pair[shorter].ended()) return shorter;
    pair[shorter].advance();
  }
}

// `own` is the token's text, in which a ByteLevel step has written a space as U+0120.
PlacedToken trimmed(PlacedToken token, std::string_view own, OffsetTrimming trimming) {
  if (trimming == OffsetTrimming::None) return token;
  static const Pattern spaces(R"([\s\x{120}]+)");
  const std::vector<Stretch> stretches = spaces.cut(own);
  const auto spaces_in = [](const Stretch& part) { return part.is_match ? std::ssize(characters_of(part.text)) : 0; };
  const int64_t leading = spaces_in(stretches.front());
  const int64_t trailing = spaces_in(stretches.back());
  const bool may_be_added = trimming == OffsetTrimming::AllButFirstSpace && leading == 1;
  const auto without = [&, end = token.end, start = token.start](int64_t spaces_before) {
    const int64_t first = std::min(start + spaces_before, end);
    return std::pair(first, std::max(end - trailing, first));
  };
  token.span_if_first = without(may_be_added ? 0 : leading);
  std::tie(token.start, token.end) = token.start == 0 ? token.span_if_first : without(leading);
  return token;
}

std::optional<int64_t> id_of_special_token(const Json& json, const char* token) {
  for (const Json& entry : member(json, "added_tokens")) {
    if (entry.at("content") == token) return count_in(entry.at("id"));
  }
  const Json& id = member(member(json.at("model"), "vocab"), token);
  return id.is_null() ? std::nullopt : std::optional(count_in(id));
}

}  // namespace

Json parse_tokenizer_file(std::string_view file) {
  if (!looks_like_json(file)) throw Error(ExitCode::BadInput, "it is not JSON", format_hint);
  Json json = parse_json(file);
  if (!member(json, "model").is_object()) throw Error(ExitCode::BadInput, "it has no tokenizer's model", format_hint);
  return json;
}

Tokenizer::Tokenizer(std::string_view file) : Tokenizer(from_json(parse_tokenizer_file(file))) {}

Tokenizer Tokenizer::from_json(const Json& json) {
  Tokenizer tokenizer;
  reading_json(format_hint, [&] { tokenizer.read(json); });
  return tokenizer;
}

void Tokenizer::read(const Json& json) {
  normalize_ = read_normalizer(member(json, "normalizer"));
  split_into_words_ = read_pre_tokenizer(member(json, "pre_tokenizer"));
  looks_far_ = has_far_pattern(member(json, "normalizer")) || has_far_pattern(member(json, "pre_tokenizer"));
  encode_word_ = read_model(json.at("model"));
  templates_ = read_templates(member(json, "post_processor"));
  trimming_ = read_offset_trimming(member(json, "post_processor"));
  read_added_tokens(member(json, "added_tokens"));
  read_padding(json);
  const Json& truncation = member(json, "truncation");
  if (truncation.is_null()) return;
  const std::string strategy = text_or(truncation, "strategy", "LongestFirst");
  if (strategy != "LongestFirst") throw unsupported("strategy of truncation", strategy);
  most_tokens_ = count_in(truncation.at("max_length"));
  cuts_start_ = text_or(truncation, "direction", "Right") == "Left";
}

void Tokenizer::read_padding(const Json& json) {
  const std::optional<int64_t> class_token = id_of_special_token(json, "[CLS]");
  padding_.starts_with_class_token =
      class_token && !templates_.single.empty() && templates_.single.front().special_ids == TokenIds{*class_token};
  const Json& stated = member(json, "padding");
  if (stated.is_null()) {
    padding_.id = id_of_special_token(json, "[PAD]");
    if (!padding_.id) padding_.id = id_of_special_token(json, "<pad>");
    return;
  }
  padding_.id = count_in(stated.at("pad_id"));
  if (stated.contains("pad_type_id")) padding_.type_id = count_in(stated.at("pad_type_id"));
  if (stated.contains("direction")) padding_.is_left = stated.at("direction") == "Left";
  if (const Json& strategy = member(stated, "strategy"); strategy.contains("Fixed"))
    padding_.fixed_length = count_in(strategy.at("Fixed"));
  if (const Json& multiple = member(stated, "pad_to_multiple_of"); !multiple.is_null())
    padding_.multiple = std::max<int64_t>(count_in(multiple), 1);
}

void Tokenizer::read_added_tokens(const Json& json) {
  for (const Json& entry : json) {
    AddedToken token{entry.at("content").get<std::string>(), count_in(entry.at("id")),
                     flag_or(entry, "single_word", false), flag_or(entry, "lstrip", false),
                     flag_or(entry, "rstrip", false)};
    if (flag_or(entry, "special", false)) special_tokens_[token.id] = token.content;
    const bool is_normalized = flag_or(entry, "normalized", false);
    if (is_normalized) token.content = normalized(token.content);
    (is_normalized ? normalized_tokens_ : raw_tokens_).add(std::move(token));
  }
}

void Tokenizer::reserve_tokens_of(std::string_view markup) {
  for (const AddedTokens* tokens : {&raw_tokens_, &normalized_tokens_}) {
    const std::string text = tokens == &raw_tokens_ ? std::string(markup) : normalized(std::string(markup));
    for (const TextOrToken& part : tokens->cut(text)) {
      // Some files add runs of spaces, and whole words.
      const AddedToken* token = part.token;
      if (token != nullptr && token->content.size() > 2 && token->content.find_first_of("<[") != std::string::npos)
        special_tokens_.emplace(token->id, token->content);
    }
  }
}

TokenPermit Tokenizer::outside_of(ByteRanges typed) const {
  if (typed.empty()) return nullptr;
  return [this, typed = std::move(typed)](const AddedToken& token, size_t start) {
    const auto overlaps = [&](const auto& range) {
      return std::max(start, range.first) < std::min(start + token.content.size(), range.second);
    };
    return !special_tokens_.contains(token.id) || std::ranges::none_of(typed, overlaps);
  };
}

// Those that lie in `part`, which starts at that byte of the text, as ranges of its normalized form.
Tokenizer::ByteRanges Tokenizer::after_normalizing(const ByteRanges& ranges, std::string_view part,
                                                   size_t start) const {
  const auto moved = [&](size_t byte) { return normalized(std::string(part.substr(0, byte - start))).size(); };
  ByteRanges within;
  for (const auto& [first, end] : ranges) {
    if (first < start + part.size() && end > start) within.emplace_back(moved(std::max(first, start)), moved(end));
  }
  return within;
}

// A vocabulary may hold the special tokens too, so a word that spells one is cut in two.
WordParts Tokenizer::encode_as_text(const std::string& word) const {
  WordParts parts = encode_word_(word);
  const bool has_special = std::ranges::any_of(parts, [&](const WordPart& part) {
    return special_tokens_.contains(part.id) && contains(word, special_tokens_.at(part.id));
  });
  const std::vector<std::string_view> characters =
      has_special ? split_characters(word) : std::vector<std::string_view>();
  if (characters.size() < 2) return parts;
  const auto middle = static_cast<size_t>(characters[characters.size() / 2].data() - word.data());
  parts = encode_as_text(word.substr(0, middle));
  for (const WordPart& part : encode_as_text(word.substr(middle)))
    parts.push_back({part.id, middle + part.start, middle + part.end});
  return parts;
}

void Tokenizer::encode_words(const AlignedText& text, const ByteRanges& typed, const TakeWord& take) const {
  const auto take_added = [&](const AlignedText& whole, const TextOrToken& part) {
    take(whole.copy_of(part.text), {{part.token->id, 0, part.text.size()}});
  };
  for (const TextOrToken& raw : raw_tokens_.cut(text.text(), outside_of(typed))) {
    if (raw.token != nullptr) {
      take_added(text, raw);
      continue;
    }
    const AlignedText normal = normalize_(text.copy_of(raw.text));
    const auto start = static_cast<size_t>(raw.text.data() - text.text().data());
    const ByteRanges typed_here = after_normalizing(typed, raw.text, start);
    for (const TextOrToken& part : normalized_tokens_.cut(normal.text(), outside_of(typed_here))) {
      if (part.token != nullptr) {
        take_added(normal, part);
        continue;
      }
      const bool starts_text = start == 0 && part.text.data() == normal.text().data();
      for (const Word& word : split_into_words_({normal.copy_of(part.text), starts_text})) {
        const std::string& bytes = word.aligned.text();
        take(word.aligned, typed_here.empty() ? encode_word_(bytes) : encode_as_text(bytes));
      }
    }
  }
}

TokenIds Tokenizer::encode_plain(std::string_view text, const ByteRanges& typed) const {
  require_within(Limit::LineBytes, text.size());
  characters_of(text);
  TokenIds ids;
  encode_words(AlignedText(std::string(text)), typed, [&](const AlignedText& /*word*/, const WordParts& parts) {
    std::ranges::transform(parts, std::back_inserter(ids), &WordPart::id);
  });
  return ids;
}

std::vector<PlacedToken> Tokenizer::place_tokens(const std::string& text) const {
  require_within(Limit::LineBytes, text.size());
  std::vector<PlacedToken> tokens;
  int64_t words = 0;
  encode_words(AlignedText::original(text), {}, [&](const AlignedText& word, const WordParts& parts) {
    for (const WordPart& part : parts) {
      const int64_t start = word.origin_of(part.start);
      const int64_t end = word.origin_of(part.end - 1) + 1;
      const PlacedToken token{part.id, start, end, words, {start, end}};
      tokens.push_back(
          trimmed(token, std::string_view(word.text()).substr(part.start, part.end - part.start), trimming_));
    }
    ++words;
  });
  return tokens;
}

Tokens Tokenizer::framed(const std::vector<TokenIds>& texts) const {
  Tokens tokens;
  for (const TemplatePart& part : texts.size() == 1 ? templates_.single : templates_.pair) {
    if (part.text == texts.size() - 1) tokens.last_text_start = tokens.ids.size();
    const TokenIds& ids = part.text ? texts.at(*part.text) : part.special_ids;
    tokens.ids.insert(tokens.ids.end(), ids.begin(), ids.end());
    tokens.type_ids.resize(tokens.ids.size(), part.type_id);
  }
  tokens.uncut_length = tokens.ids.size();
  return tokens;
}

TokenIds Tokenizer::encode_marked(const MarkedText& marked) const { return encode_plain(marked.text, marked.typed); }

TokenIds Tokenizer::with_special_tokens(const TokenIds& ids) const { return framed({ids}).ids; }

void Tokenizer::keep(TokenIds& ids, size_t count) const {
  const auto excess = static_cast<std::ptrdiff_t>(ids.size() - std::min(count, ids.size()));
  ids.erase(cuts_start_ ? ids.begin() : ids.end() - excess, cuts_start_ ? ids.begin() + excess : ids.end());
}

// The longer is cut first. Where both are, it keeps the odd token.
void Tokenizer::cut_pair(TokenIds& shorter, TokenIds& longer, size_t room) const {
  keep(shorter, room / 2);
  keep(longer, room - shorter.size());
}

Tokens Tokenizer::encode(const std::vector<TextParts>& texts, std::optional<int64_t> most, PairCut cut) const {
  const int64_t special_count = std::ssize(framed(std::vector<TokenIds>(texts.size())).ids);
  if (most && *most <= special_count)
    throw Error(
        ExitCode::BadInput,
        concat("a limit of ", count_of(*most, "token"), " leaves no room beside ", special_count, " special ones"),
        "Raise --max-tokens.");
  const TokenStream::Options options{most ? static_cast<size_t>(*most - special_count) : SIZE_MAX, cuts_start_,
                                     !looks_far_};
  std::vector<TokenStream> streams;
  streams.reserve(texts.size());
  for (const TextParts& text : texts) {
    TokenStream& stream =
        streams.emplace_back(text, [this](std::string_view part) { return encode_plain(part); }, options);
    while (!stream.is_settled()) stream.advance();
  }
  const size_t shorter = streams.size() == 2 ? shorter_of_pair(streams) : 0;

  std::vector<TokenIds> plain;
  plain.reserve(streams.size());
  for (TokenStream& stream : streams) {
    stream.require_utf8_in_rest();
    plain.push_back(stream.kept());
  }
  if (plain.size() == 2 && cut == PairCut::Longer) cut_pair(plain[shorter], plain[1 - shorter], options.room);
  if (plain.size() == 2 && cut == PairCut::First) {
    if (plain[1].size() >= options.room)
      throw Error(ExitCode::BadInput,
                  concat("a limit of ", most.value_or(0), " tokens leaves no room for the first text"));
    keep(plain[0], options.room - plain[1].size());
  }
  Tokens tokens = framed(plain);
  tokens.uncut_length = special_count;
  for (const TokenStream& stream : streams) {
    tokens.uncut_length += stream.count();
    tokens.has_more = tokens.has_more || !stream.ended();
  }
  return tokens;
}

}  // namespace mpsrun
