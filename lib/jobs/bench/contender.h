// One device and dtype at one batch size, ready to be timed.
#pragma once

#include "jobs/deployment.h"
#include "jobs/reference.h"

namespace mpsrun {

struct Contender {
  BenchCase result;
  std::unique_ptr<Deployment> deployment{};  // Null if it failed.
  Comparison comparison{};

  bool is_timed() const { return deployment && !deployment->device().info().emulated; }
};

// Times them in interleaved rounds, against the first, which is the CPU. Warns of noise and drift.
void race(std::vector<Contender>& contenders, const Job& job, Progress& progress);

}  // namespace mpsrun
