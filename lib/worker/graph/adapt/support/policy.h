// Applies --float64 and --fallback to what a device refuses.
#pragma once

#include "graph/adapt/support/refusal.h"
#include "graph/import/loaded_model.h"
#include "protocol/options.h"

namespace mpsrun {

inline constexpr const char* fast_path_remedy =
    "In Python, export or trace it after torch.backends.mha.set_fastpath_enabled(False), which a script ignores.";

struct RefusalPolicy {
  Float64Policy float64 = Float64Policy::Error;
  FallbackPolicy fallback = FallbackPolicy::Cpu;
};

// Everything float64 that would have to be on the device: weights, constants, inputs and the graph's own casts.
Findings float64_offenders(const Support& support, const LoadedModel& model, const Stack& inputs, const Device& device);

// What to change in the Python so that the operator runs on MPS. Empty if that would mean editing a library.
std::string python_remedy(const Refusal& refusal);

// Reports the operators that go to the CPU. Throws FailsOnDevice, with every offender as a finding, if the policy
// forbids that. `requested` are those that --cpu-op names.
Findings judge_refusals(const Support& support, const LoadedModel& model, const Stack& inputs, const Device& device,
                        RefusalPolicy policy, const std::vector<const Node*>& requested);

}  // namespace mpsrun
