// Where a model's prints and libtorch's warnings go.
#pragma once

#include <c10/util/Exception.h>

#include "protocol/progress.h"

namespace mpsrun {

// While it lives, prints go to standard error and warnings to the log.
class ModelOutput : c10::WarningHandler {
 public:
  explicit ModelOutput(const Progress& progress);

  // A model runs many times, and its first run says it all.
  static void mute();

  // The operators that libtorch has said that it runs on the CPU. On a Mac it says so only of the first.
  const Findings& fallbacks() const { return fallbacks_; }

 private:
  void process(const c10::Warning& warning) override;

  const Progress& progress_;
  c10::WarningUtils::WarningHandlerGuard guard_{this};
  std::string last_warning_;
  Findings fallbacks_;
};

}  // namespace mpsrun
