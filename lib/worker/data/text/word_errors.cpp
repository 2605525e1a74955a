#include "data/text/word_errors.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "base/unicode.h"
#include "data/text/pattern.h"

namespace mpsrun {

std::vector<std::string> words_in(std::string_view text) {
  static const std::string unspaced =
      R"((?=\p{L})[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}])";
  static const std::string letters = concat("(?:(?!", unspaced, R"()[\p{L}\p{M}\p{N}])++)");
  static const Pattern word(concat(unspaced, R"(\p{M}*|)", letters, "(?:'", letters, ")*"));
  // The Turkish capital would keep its dot.
  const std::string plain = replace_all(
      in_normal_form(replace_all(std::string(text), "\u0130", "i"), NormalForm::NfkcWithoutCase), "\u2019", "'");
  std::vector<std::string> words;
  for (const Stretch& stretch : word.cut(plain)) {
    if (stretch.is_match) words.emplace_back(stretch.text);
  }
  return words;
}

int64_t edit_distance(const std::vector<std::string>& first, const std::vector<std::string>& second) {
  std::vector<int64_t> row(second.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const std::string& word : first) {
    int64_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i)
      diagonal =
          std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (word == second[i - 1] ? 0 : 1)}));
  }
  return row.back();
}

}  // namespace mpsrun
