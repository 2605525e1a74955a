#include "data/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

Error unusable(const std::string& expression, std::string_view cause) {
  return {ExitCode::BadInput, concat("the pattern ", excerpt(expression), " is not supported: ", cause)};
}

std::string describe_failure(int code) {
  std::array<PCRE2_UCHAR, 256> message{};
  return {message.data(), message.data() + std::max(pcre2_get_error_message(code, message.data(), message.size()), 0)};
}

// PCRE2's \s also takes the Mongolian vowel separator, and its \w differs from version to version.
std::string for_pcre2(const std::string& expression) {
  constexpr std::string_view word = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
  std::string translated;
  bool is_in_class = false;
  for (size_t i = 0; i < expression.size(); ++i) {
    const std::string_view rest = std::string_view(expression).substr(i);
    const bool repeats_interval =
        !is_in_class && i > 0 && rest.starts_with("}+") && contains("0123456789,", std::string(1, expression[i - 1]));
    const bool differs_in_class =
        is_in_class && (rest.starts_with("&&") || rest.starts_with('[') || rest.starts_with("\\W"));
    if (repeats_interval || differs_in_class || rest.starts_with("(?m") || rest.starts_with("\\h") ||
        rest.starts_with("\\H"))
      throw unusable(expression, concat("PCRE2 reads ", rest.substr(0, 2), " in another way"));
    if (rest.front() != '\\' || rest.size() == 1) {
      is_in_class = rest.front() == '[' || (is_in_class && rest.front() != ']');
      translated += rest.front();
      continue;
    }
    switch (expression[++i]) {
      case 's': translated += R"(\p{White_Space})"; break;
      case 'S': translated += R"(\P{White_Space})"; break;
      case 'w': translated += is_in_class ? std::string(word) : concat('[', word, ']'); break;
      case 'W': translated += concat("[^", word, ']'); break;
      default: translated += rest.substr(0, 2);
    }
  }
  return translated;
}

}  // namespace

struct Pattern::Compiled {
  std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code;
};

Pattern::Pattern(const std::string& expression) {
  const std::string translated = for_pcre2(expression);
  int failure = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &failure, &offset, nullptr);
  if (code == nullptr) throw unusable(expression, describe_failure(failure));
  compiled_ = std::make_shared<Compiled>(Compiled{{code, pcre2_code_free}});
  uint32_t matches_nothing = 0;
  pcre2_pattern_info(code, PCRE2_INFO_MATCHEMPTY, &matches_nothing);
  if (matches_nothing != 0) throw unusable(expression, "it may match an empty text");
}

Pattern Pattern::literal(std::string_view text) {
  std::string escaped;
  for (const char c : text)
    escaped += std::ispunct(static_cast<unsigned char>(c)) != 0 ? std::string{'\\', c} : std::string(1, c);
  return Pattern(escaped);
}

std::vector<Stretch> Pattern::cut(std::string_view text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(pcre2_match_data_create(1, nullptr),
                                                                             pcre2_match_data_free);
  const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match.get());
  std::vector<Stretch> stretches;
  size_t done = 0;
  while (done < text.size()) {
    // The first search checks all of the text.
    const int found = pcre2_match(compiled_->code.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), done,
                                  PCRE2_NOTEMPTY | (done == 0 ? 0 : PCRE2_NO_UTF_CHECK), match.get(), nullptr);
    if (found == PCRE2_ERROR_NOMATCH) break;
    if (found < 0)
      throw Error(ExitCode::BadInput, "the tokenizer's pattern fails on its text: " + describe_failure(found));
    if (ends[0] > done) stretches.push_back({text.substr(done, ends[0] - done), false});
    stretches.push_back({text.substr(ends[0], ends[1] - ends[0]), true});
    done = ends[1];
  }
  if (done < text.size()) stretches.push_back({text.substr(done), false});
  return stretches;
}

std::string Pattern::replace(std::string_view text, std::string_view with) const {
  std::string replaced;
  for (const Stretch& stretch : cut(text)) {
    replaced += stretch.is_match ? with : stretch.text;
    require_within(Limit::LineBytes, replaced.size());
  }
  return replaced;
}

}  // namespace mpsrun
