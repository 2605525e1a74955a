// Hides the stages of a step from the supervisor.
#pragma once

#include <optional>

#include "protocol/progress.h"

namespace mpsrun {

// Reports every stage as `stage`, or none at all.
class PinnedProgress : public Progress {
 public:
  PinnedProgress(const Progress& progress, std::optional<Stage> stage) : progress_(progress), stage_(stage) {}

  void enter(Stage /*stage*/, const Findings& /*so_far*/) const override {
    if (stage_) progress_.enter(*stage_);
  }
  void log(const std::string& line) const override { progress_.log(line); }

 private:
  const Progress& progress_;
  std::optional<Stage> stage_;
};

}  // namespace mpsrun
