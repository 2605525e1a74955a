// Brings a model to a device, calls it, and judges its outputs against the CPU's.
#pragma once

#include "graph/adapt/adapt.h"
#include "session/runner.h"
#include "session/verdict.h"

namespace mpsrun {

struct RunOptions {
  AdaptOptions adapt;
  TuningOptions plans;
  ComparisonOptions comparison;
  bool repair = false;  // On a mismatch, try workarounds until the outputs match or none is left.
};

// The outputs are those of what the runner would time.
struct CheckedRun {
  Runner runner;
  Leaves outputs;
  Comparison comparison;
  Findings findings;
  std::shared_ptr<RoundingNoise> noise;  // Of the call, for any further comparison of its outputs.
  std::set<std::string> random_outputs{};
  std::optional<std::vector<std::string>> repair_flags{};
};

// Through the general graph. Throws FailsOnDevice, but returns a mismatch.
CheckedRun run_and_compare(LoadedModel& model, const Program& frozen, const Call& call, const Device& device,
                           const RunOptions& options, const Progress& progress);

// The same run through a plan, if it matched and a plan can be made that matches too.
CheckedRun with_plan(CheckedRun run, const Call& call, const RunOptions& options, const Progress& progress);

}  // namespace mpsrun
