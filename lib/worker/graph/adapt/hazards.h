// Warnings of what may go wrong on a Mac although the model runs and matches here.
#pragma once

#include "device/mps_rules.h"
#include "graph/adapt/adapted_model.h"

namespace mpsrun {

struct FaultSite {
  mps_rules::MetFault fault;
  std::string where;
  std::string selector;
};

struct Hazards {
  std::vector<FaultSite> faults;
  Findings without_workaround;

  Findings warnings() const;
};

// Runs the model once, for kernels that have been wrong on such arguments, or that need a newer macOS.
Hazards find_hazards(const AdaptedModel& adapted, uint64_t seed);

// What an ordinary linear layer with a bias may meet, unless --macos rules that out.
std::optional<mps_rules::MetFault> fault_of_biases_on_any_mac();

// These two leave out the operators that a `known` finding is about.

// Refusals that the graph shows and a run did not meet.
Findings find_untaken_refusals(const Support& foreseen, const Findings& known);

// Operators that are silently wrong for other sizes than the ones that were run.
Findings find_size_hazards(const Program& program, const Findings& known);

// In the file as it is: forks, and operators that libtorch has on Linux and not on macOS.
Findings find_portability_faults(const torch::jit::Module& module);

}  // namespace mpsrun
