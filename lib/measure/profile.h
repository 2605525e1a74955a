// What each operator costs.
#pragma once

#include "passes/placement.h"

namespace mpsrun {

struct Step {
  const Node* node;
  double ms;
  bool starts_on_host;
  bool ends_on_host;
};

// One run, in which the device is synchronized after every operator. That makes it slower than a timed call.
std::vector<Step> timed_steps(const Program& program, const Device& device, const Stack& inputs);

using Shares = std::map<const Node*, double>;

// For each node of the original program that runs on the host, its share of such a run, with the copies around it.
Shares fallback_shares(const Placement& placement, const Device& device, const Stack& inputs);

// Each operator's share of a call that runs wholly on the CPU.
Shares cpu_shares(const Program& program, const Stack& inputs);

}  // namespace mpsrun
