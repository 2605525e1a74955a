// What each operator costs.
#pragma once

#include "graph/adapt/placement/place.h"

namespace mpsrun {

struct TimedOperator {
  const Node* node;
  double ms;
  bool starts_on_host;
  bool ends_on_host;
};

// One run, in which the device is synchronized after every operator. What a wait costs by itself is taken off.
std::vector<TimedOperator> time_operators(const Program& program, const Device& device, const Stack& inputs);

struct KernelCount {
  int64_t kernels = 0;
  int64_t transferred_bytes = 0;  // Between the host and the device.
};

// The operators of one run that compute or copy. A view, which queues no work on a device, does not count.
KernelCount count_kernels(const Program& program, const Device& device, const Stack& inputs);

using Shares = std::map<const Node*, double>;

// For each node of the original program that runs on the host, its share of such a run, with the copies around it.
Shares fallback_shares(const PlacedProgram& placement, const Device& device, const Stack& inputs);

// Each operator's share of a call that runs wholly on the CPU.
Shares cpu_shares(const Program& program, const Stack& inputs);

}  // namespace mpsrun
