#include "batch/progress_bar.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>

#include "base/clock.h"
#include "base/text.h"
#include "base/wording.h"
#include "process/worker_link.h"

namespace mpsrun {
namespace {

constexpr const char* clear_line = "\r\x1b[K";
constexpr int64_t bar_width = 20;
constexpr double seconds_between_updates = 0.1;

std::string format_duration(int64_t seconds) {
  const auto two_digits = [](int64_t number) { return concat(std::setfill('0'), std::setw(2), number); };
  return seconds < 3600 ? concat(seconds / 60, ':', two_digits(seconds % 60))
                        : concat(seconds / 3600, ':', two_digits(seconds / 60 % 60), ':', two_digits(seconds % 60));
}

}  // namespace

std::string describe_progress(const BatchSummary& so_far, std::optional<int64_t> total, double items_per_second) {
  std::string text = std::to_string(so_far.items);
  if (total) {
    const int64_t filled = std::min(bar_width, bar_width * so_far.items / std::max<int64_t>(*total, 1));
    text = concat('[', std::string(filled, '#'), std::string(bar_width - filled, '-'), "] ", text, '/', *total);
  }
  if (items_per_second > 0) text += concat("  ", format_number(items_per_second), " items/s");
  if (items_per_second > 0 && total)
    text += concat("  ",
                   format_duration(std::llround(static_cast<double>(std::max<int64_t>(*total - so_far.items, 0)) /
                                                items_per_second)),
                   " left");
  return so_far.failed > 0 ? concat(text, "  ", so_far.failed, " failed") : text;
}

ProgressBar::~ProgressBar() {
  if (shown_ > 0) std::cerr << clear_line;
}

void ProgressBar::show(const BatchSummary& so_far) {
  const double now = now_seconds();
  if (now - shown_ < seconds_between_updates) return;
  if (shown_ == 0) std::tie(started_, items_at_start_) = std::pair(now, so_far.items);
  shown_ = now;
  const double rate = now > started_ ? static_cast<double>(so_far.items - items_at_start_) / (now - started_) : 0;
  std::cerr << clear_line + describe_progress(so_far, total_, rate);
}

}  // namespace mpsrun
