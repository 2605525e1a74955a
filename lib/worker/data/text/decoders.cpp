#include "data/text/decoders.h"

#include <bit>
#include <charconv>
#include <map>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "base/unicode.h"

namespace mpsrun {
namespace {

// What a step does to a token by itself.
using TokenMap = std::function<std::string(const std::string& token, bool is_first, bool is_last)>;

class EachToken : public DecodingStep {
 public:
  explicit EachToken(TokenMap map) : map_(std::move(map)) {}

  TokenTexts take(const std::string& token) override { return {map_(token, std::exchange(is_first_, false), false)}; }

 private:
  TokenMap map_;
  bool is_first_ = true;
};

// For a map that treats the last token in its own way.
class OneTokenBehind : public DecodingStep {
 public:
  explicit OneTokenBehind(TokenMap map) : map_(std::move(map)) {}

  TokenTexts take(const std::string& token) override {
    const std::optional<std::string> earlier = std::exchange(held_, token);
    return earlier ? TokenTexts{map_(*earlier, std::exchange(is_first_, false), false)} : TokenTexts();
  }
  TokenTexts finish() override { return held_ ? TokenTexts{map_(*held_, is_first_, true)} : TokenTexts(); }

 private:
  TokenMap map_;
  std::optional<std::string> held_;
  bool is_first_ = true;
};

// Goes before a step that must see all of a fused text at once.
class WholeText : public DecodingStep {
 public:
  TokenTexts take(const std::string& part) override {
    text_ += part;
    return {};
  }
  TokenTexts finish() override { return {text_}; }

 private:
  std::string text_;
};

// "Strip", for the start of a fused text.
class StartOfText : public DecodingStep {
 public:
  StartOfText(std::string character, int64_t most) : character_(std::move(character)), most_(most) {}

  TokenTexts take(const std::string& part) override {
    std::string_view rest = part;
    for (; most_ > 0 && rest.starts_with(character_); --most_) rest.remove_prefix(character_.size());
    if (!rest.empty()) most_ = 0;
    return {std::string(rest)};
  }

 private:
  std::string character_;
  int64_t most_;
};

// "Replace" of a plain text, in a fused one. It holds back only what may be the start of that text.
class ReplacementInText : public DecodingStep {
 public:
  ReplacementInText(std::string old, std::string with) : old_(std::move(old)), with_(std::move(with)) {}

  TokenTexts take(const std::string& part) override {
    held_ += part;
    std::string done;
    size_t at = 0;
    while (at < held_.size()) {
      const std::string_view next = std::string_view(held_).substr(at, old_.size());
      if (next.size() < old_.size() && old_.starts_with(next)) break;
      done += next == old_ ? with_ : held_.substr(at, 1);
      at += next == old_ ? old_.size() : 1;
    }
    held_.erase(0, at);
    return {done};
  }
  TokenTexts finish() override { return {held_}; }

 private:
  std::string old_;
  std::string with_;
  std::string held_;
};

// The bytes at the end that start a character, and do not finish it.
size_t unfinished_bytes(std::string_view bytes) {
  for (size_t count = 1; count <= std::min<size_t>(3, bytes.size()); ++count) {
    const auto length = static_cast<size_t>(std::countl_one(static_cast<unsigned char>(bytes[bytes.size() - count])));
    if (length != 1) return length > count ? count : 0;
  }
  return 0;
}

class ByteLevel : public DecodingStep {
 public:
  TokenTexts take(const std::string& token) override {
    bytes_ += bytes_of(token);
    const size_t finished = bytes_.size() - unfinished_bytes(bytes_);
    return {as_utf8(std::exchange(bytes_, bytes_.substr(finished)).substr(0, finished))};
  }
  TokenTexts finish() override { return {as_utf8(bytes_)}; }

 private:
  // An added token may hold other characters, and is then taken as it is.
  static std::string bytes_of(const std::string& token) {
    std::string bytes;
    for (const char32_t character : characters_of(token)) {
      const auto* const found = std::ranges::find(visible_bytes(), character);
      if (found == visible_bytes().end()) return token;
      bytes += static_cast<char>(found - visible_bytes().data());
    }
    return bytes;
  }

  std::string bytes_;
};

// If a run of tokens such as <0x41> is not UTF-8 as a whole, each of its bytes becomes U+FFFD.
class ByteFallback : public DecodingStep {
 public:
  TokenTexts take(const std::string& token) override {
    unsigned char byte = 0;
    const bool has_form = token.size() == 6 && token.starts_with("<0x") && token.ends_with('>');
    if (has_form && std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5]) {
      run_ += static_cast<char>(byte);
      return {};
    }
    TokenTexts tokens = finish();
    tokens.push_back(token);
    return tokens;
  }

  TokenTexts finish() override {
    const std::string run = std::exchange(run_, {});
    return !run.empty() && as_utf8(run) == run ? TokenTexts{run} : TokenTexts(run.size(), "\uFFFD");
  }

 private:
  std::string run_;
};

std::string one_character(const Json& json) {
  auto text = json.get<std::string>();
  if (characters_of(text).size() != 1) throw unsupported("character in a decoder", text);
  return text;
}

std::string some_text(const Json& json) {
  auto text = json.get<std::string>();
  if (text.empty()) throw unsupported("mark in a decoder", "an empty one");
  return text;
}

TokenMap read_token_strip(const Json& json) {
  return [character = one_character(json.at("content")), at_start = count_in(json.at("start")),
          at_end = count_in(json.at("stop"))](std::string_view token, bool /*is_first*/, bool /*is_last*/) {
    for (int64_t i = 0; i < at_start && token.starts_with(character); ++i) token.remove_prefix(character.size());
    for (int64_t i = 0; i < at_end && token.ends_with(character); ++i) token.remove_suffix(character.size());
    return std::string(token);
  };
}

TokenMap read_replacement(const Json& json) {
  return [pattern = read_pattern(json.at("pattern")), content = json.at("content").get<std::string>()](
             const std::string& token, bool /*is_first*/, bool /*is_last*/) { return pattern.replace(token, content); };
}

TokenMap read_space_marks(const Json& json) {
  const bool prepends = flag_or(json, "add_prefix_space", true) && text_or(json, "prepend_scheme", "always") != "never";
  return [mark = one_character(json.at("replacement")), prepends](const std::string& token, bool is_first,
                                                                  bool /*is_last*/) {
    return replace_all(token, mark, is_first && prepends ? "" : " ");
  };
}

std::string without_spaces_before_endings(std::string text) {
  for (const std::string_view ending : {" .", " ?", " !", " ,"}) text = replace_all(text, ending, ending.substr(1));
  text = replace_all(replace_all(replace_all(text, " ' ", "'"), " n't", "n't"), " 'm", "'m");
  text = replace_all(text, " do not", " don't");
  for (const std::string_view ending : {" 's", " 've", " 're"}) text = replace_all(text, ending, ending.substr(1));
  return text;
}

TokenMap read_continuations(const Json& json) {
  return [prefix = json.at("prefix").get<std::string>(), cleans_up = flag_or(json, "cleanup", true)](
             std::string token, bool is_first, bool /*is_last*/) {
    if (!is_first) token = token.starts_with(prefix) ? token.substr(prefix.size()) : ' ' + token;
    return cleans_up ? without_spaces_before_endings(token) : token;
  };
}

TokenMap read_word_ends(const Json& json) {
  return [suffix = some_text(json.at("suffix"))](const std::string& token, bool /*is_first*/, bool is_last) {
    return replace_all(token, suffix, is_last ? "" : " ");
  };
}

class DecoderReader {
 public:
  DecodingSteps run(const Json& json) {
    if (json.is_null()) {
      add<EachToken>(
          [](const std::string& token, bool is_first, bool /*is_last*/) { return is_first ? token : ' ' + token; });
    } else {
      read(json);
    }
    return std::move(steps_);
  }

 private:
  template <class Step, class... Arguments>
  void add(Arguments... arguments) {
    steps_.push_back(std::make_unique<Step>(std::move(arguments)...));
  }

  void read(const Json& json) {
    const auto type = json.at("type").get<std::string>();
    if (type == "Sequence") {
      for (const Json& step : json.at("decoders")) read(step);
    } else if (type == "Fuse") {
      is_fused_ = true;
    } else if (type == "Strip" && is_fused_ && count_in(json.at("stop")) == 0) {
      add<StartOfText>(one_character(json.at("content")), count_in(json.at("start")));
    } else if (type == "Replace" && is_fused_ && !text_or(json.at("pattern"), "String", "").empty()) {
      add<ReplacementInText>(some_text(json.at("pattern").at("String")), json.at("content").get<std::string>());
    } else {
      if (is_fused_) add<WholeText>();
      read_step_on_tokens(type, json);
    }
  }

  void read_step_on_tokens(const std::string& type, const Json& json) {
    static const std::map<std::string, TokenMap (*)(const Json&)> maps{{"Strip", read_token_strip},
                                                                       {"Replace", read_replacement},
                                                                       {"Metaspace", read_space_marks},
                                                                       {"WordPiece", read_continuations}};
    if (maps.contains(type)) {
      add<EachToken>(maps.at(type)(json));
    } else if (type == "BPEDecoder") {
      add<OneTokenBehind>(read_word_ends(json));
    } else if (type == "ByteFallback") {
      add<ByteFallback>();
    } else if (type == "ByteLevel") {
      add<ByteLevel>();
      is_fused_ = true;
    } else {
      throw Error(ExitCode::BadInput, unsupported("decoder", type).problem().message);
    }
  }

  DecodingSteps steps_;
  bool is_fused_ = false;  // What the steps so far give are the parts of one token.
};

}  // namespace

DecodingSteps read_decoder(const Json& json) { return DecoderReader().run(json); }

}  // namespace mpsrun
