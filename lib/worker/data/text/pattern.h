// Regular expressions over UTF-8, through PCRE2.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace mpsrun {

// A stretch of a text, and whether the pattern matched there.
struct Stretch {
  std::string_view text;
  bool is_match = false;
};

// For any thread. Its members throw BadInput.
class Pattern {
 public:
  // As a tokenizer.json gives it, for Oniguruma. What PCRE2 would read in another way is refused.
  explicit Pattern(const std::string& expression);
  static Pattern literal(std::string_view text);

  // All of the text, which must be UTF-8, cut at the ends of each match.
  std::vector<Stretch> cut(std::string_view text) const;

  std::string replace(std::string_view text, std::string_view with) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace mpsrun
