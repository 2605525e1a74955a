// A number as a spreadsheet shows it: "1 234,5", "−0.5", "TRUE".
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace mpsrun {

struct SpelledNumber {
  double real = 0;
  std::optional<int64_t> integer;  // Exact, where it is written as one.

  bool operator==(const SpelledNumber&) const = default;
};

// `mark` is the decimal mark. Thousands must come in threes, so "1,5" is no number where that is a point.
std::optional<SpelledNumber> read_spelled_number(std::string_view cell, char mark);

}  // namespace mpsrun
