// One device and dtype at one batch size, ready to be timed.
#pragma once

#include "session/checked_run.h"

namespace mpsrun {

struct BenchVariant {
  BenchCase result;
  std::unique_ptr<Session> session{};  // Null if it failed.
  FirstCall first_call{};
  Comparison comparison{};
};

// Fills in their results, against the first, which is the CPU. Returns warnings of noise and drift.
Findings time_variants(std::vector<BenchVariant>& variants, const TimingOptions& timing, int most_rounds,
                       const Progress& progress);

// If its rounds drift or vary.
void warn_of_unsteadiness(const BenchCase& result, Findings& findings);

}  // namespace mpsrun
