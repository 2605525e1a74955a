#include "data/text/answer_stream.h"

#include <algorithm>
#include <utility>

namespace mpsrun {

size_t AnswerStream::bytes_that_may_start_a_stop() const {
  size_t most = 0;
  for (const StopText& stop : stops_) {
    for (size_t count = std::min(held_.size(), stop.text.size()); count > most; --count) {
      if (held_.ends_with(std::string_view(stop.text).substr(0, count))) most = count;
    }
  }
  return most;
}

std::string AnswerStream::add(const std::string& part) {
  held_ += part;
  size_t end = held_.size();
  for (const StopText& stop : stops_) {
    const size_t start = held_.find(stop.text);
    if (start == std::string::npos) continue;
    has_met_stop_ = true;
    if (!stop.is_kept) end = std::min(end, start);
  }
  if (!has_met_stop_) end -= bytes_that_may_start_a_stop();
  return std::exchange(held_, has_met_stop_ ? "" : held_.substr(end)).substr(0, end);
}

std::string AnswerStream::take(int64_t id) { return add(stream_.take(id)); }

std::string AnswerStream::finish() {
  if (has_met_stop_) return {};
  const std::string certain = add(stream_.finish());
  return certain + std::exchange(held_, {});
}

}  // namespace mpsrun
