// Where a model's prints and libtorch's warnings go.
#pragma once

#include <c10/util/Exception.h>

#include "jobs/progress.h"

namespace mpsrun {

// While it lives, prints go to standard error and warnings to the log.
class ModelOutput : c10::WarningHandler {
 public:
  explicit ModelOutput(const Progress& progress);

  // A model runs many times, and its first run says it all.
  static void mute();

 private:
  void process(const c10::Warning& warning) override;

  const Progress& progress_;
  c10::WarningUtils::WarningHandlerGuard guard_{this};
  std::string last_warning_;
};

}  // namespace mpsrun
