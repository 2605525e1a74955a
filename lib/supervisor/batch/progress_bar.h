// A line on the terminal that shows how far a batch or a transcript is.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "protocol/report.h"

namespace mpsrun {

// "[#####-----] 500/1000  250 items/s  0:02 left". A pipe has no `total`, and so no bar and no time left.
std::string describe_progress(const BatchSummary& so_far, std::optional<int64_t> total, double items_per_second);

// "[#####-----] 3:00/6:00"
class RecordingProgress {
 public:
  void show(const AnswerPiece& so_far);
  void hide();

 private:
  bool is_shown_ = false;
};

class ProgressBar {
 public:
  explicit ProgressBar(std::optional<int64_t> total) : total_(total) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(const BatchSummary& so_far);

 private:
  std::optional<int64_t> total_;
  double started_ = 0;  // At the first answer, so that loading does not lower the rate.
  int64_t items_at_start_ = 0;
  double shown_ = 0;
};

}  // namespace mpsrun
