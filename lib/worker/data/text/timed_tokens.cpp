#include "data/text/timed_tokens.h"

#include <algorithm>

namespace mpsrun {
namespace {

constexpr size_t shortest_loop = 48;
constexpr size_t fewest_turns = 4;

}  // namespace

WindowSegments segments_of(const TokenIds& tokens, int64_t first_timestamp, int64_t window_end) {
  const auto is_stamp = [&](size_t i) { return tokens[i] >= first_timestamp; };
  const auto time_at = [&](size_t i) { return tokens[i] - first_timestamp; };
  const auto part = [&](size_t start, size_t end) { return TokenIds(tokens.data() + start, tokens.data() + end); };
  WindowSegments found;
  size_t start = 0;
  for (size_t i = 1; i < tokens.size(); ++i) {
    if (!is_stamp(i - 1) || !is_stamp(i)) continue;
    found.segments.push_back({time_at(start), time_at(i - 1), part(start, i)});
    start = i;
  }
  const size_t count = tokens.size();
  if (found.segments.empty()) {
    const int64_t last = tokens.empty() ? 0 : std::ranges::max(tokens) - first_timestamp;  // They never go back.
    found.segments.push_back({0, last > 0 ? last : window_end, tokens});
  } else if (is_stamp(count - 1) && !is_stamp(count - 2)) {
    found.segments.push_back({time_at(start), time_at(count - 1), part(start, count)});
  } else {
    found.segments.back().tokens.push_back(tokens[start]);
    found.resumes_at = found.segments.back().end;
  }
  return found;
}

size_t looping_tail(std::span<const int64_t> tokens) {
  for (size_t period = 1; period * fewest_turns <= tokens.size(); ++period) {
    const auto earlier = tokens.rbegin() + static_cast<std::ptrdiff_t>(period);
    const auto tail = static_cast<size_t>(std::mismatch(earlier, tokens.rend(), tokens.rbegin()).first - earlier);
    if (tail + period >= std::max(shortest_loop, period * fewest_turns)) return tail;
  }
  return 0;
}

TokenIds without_repeated_text(const TokenIds& tokens, int64_t first_timestamp) {
  TokenIds text = tokens;
  std::erase_if(text, [&](int64_t id) { return id >= first_timestamp; });
  TokenIds kept = tokens;
  for (size_t tail = looping_tail(text); tail > 0; kept.pop_back()) tail -= kept.back() < first_timestamp ? 1 : 0;
  return kept;
}

}  // namespace mpsrun
