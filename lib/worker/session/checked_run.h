// Brings a model to a device, calls it, and judges its outputs against the CPU's.
#pragma once

#include "session/session.h"

namespace mpsrun {

// The outputs are those of what its session would time.
struct CheckedRun {
  std::unique_ptr<Session> session;
  FirstCall first_call;  // Its times.
  Leaves outputs;
  Comparison comparison;
  Findings findings;
  std::shared_ptr<RoundingNoise> noise;  // Of the call, for any further comparison of its outputs.
  std::set<std::string> random_outputs{};
  std::optional<std::vector<std::string>> repair_flags{};

  const Runner& runner() const { return session->runner(); }
};

// Through the general graph. Throws FailsOnDevice, but returns a mismatch.
CheckedRun run_and_compare(LoadedModel& model, const Program& frozen, const Call& call, const Device& device,
                           const SessionOptions& options, const Progress& progress);

// The same run through a plan, if it matched and a plan can be made that matches too.
CheckedRun with_plan(CheckedRun run, const Call& call, uint64_t seed, const Progress& progress);

}  // namespace mpsrun
