#include "batch/progress_bar.h"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <utility>

#include "base/clock.h"
#include "base/text.h"
#include "base/wording.h"
#include "process/worker_link.h"

namespace mpsrun {
namespace {

constexpr const char* clear_line = "\r\x1b[K";
constexpr int64_t bar_width = 20;
constexpr double seconds_between_updates = 0.1;

std::string bar_of(double share) {
  const auto filled = static_cast<int64_t>(std::min(share, 1.0) * bar_width);
  return concat('[', std::string(filled, '#'), std::string(bar_width - filled, '-'), "] ");
}

}  // namespace

std::string describe_progress(const BatchSummary& so_far, std::optional<int64_t> total, double items_per_second) {
  std::string text = std::to_string(so_far.items);
  if (total)
    text = concat(bar_of(static_cast<double>(so_far.items) / std::max(static_cast<double>(*total), 1.0)), text, '/',
                  *total);
  if (items_per_second > 0) text += concat("  ", format_number(items_per_second), " items/s");
  if (items_per_second > 0 && total)
    text += concat("  ",
                   format_duration(
                       std::round(static_cast<double>(std::max<int64_t>(*total - so_far.items, 0)) / items_per_second)),
                   " left");
  return so_far.failed > 0 ? concat(text, "  ", so_far.failed, " failed") : text;
}

void RecordingProgress::show(const AnswerPiece& so_far) {
  std::cerr << concat(clear_line, bar_of(so_far.seconds_done / so_far.recording_seconds),
                      format_duration(so_far.seconds_done), '/', format_duration(so_far.recording_seconds));
  is_shown_ = true;
}

void RecordingProgress::hide() {
  if (std::exchange(is_shown_, false)) std::cerr << clear_line;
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
