// The run that finds the repairs of a fixed file.
#pragma once

#include "commands/first_steps.h"
#include "device/mps_rules.h"

namespace mpsrun {

struct RepairingRun {
  CheckedRun run;  // With the workarounds for the known faults of any Mac, since the file may meet any.
  std::optional<mps_rules::MetFault> fault_of_biases;  // This one is left to what writes the file.
};

// Runs a method on MPS or its emulator, and reports that. Throws unless it matches the CPU.
RepairingRun run_for_fixing(LoadedModel& model, const Program& frozen, const Call& call, const Device& device,
                            const Job& job, SessionOptions options, Context& context);

}  // namespace mpsrun
