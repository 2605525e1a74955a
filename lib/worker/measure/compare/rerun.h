// A call that can be made again, with an interceptor in place of each operator. Every closer look at a result is one.
#pragma once

#include "graph/runtime/intercept.h"

namespace mpsrun {

// Makes, for one run, an interceptor that calls `inner` and then replaces some of its results.
using Override = std::function<Interceptor(Interceptor inner)>;

struct Rerun {
  Program program;  // Its `self` is the state that the call starts from.
  const Device* device = nullptr;
  Effects effects;
  std::vector<Stack> pieces;  // The inputs of each call. The state goes from one to the next, and the seed counts up.
  uint64_t seed = 0;
  bool shows_state = false;                           // The state after the call follows its outputs.
  std::function<Leaves(std::vector<Leaves>)> join{};  // Needed unless the first piece's outputs are the result.
  std::vector<Override> overrides{};

  // Both throw what the model throws.
  Leaves run(Interceptor interceptor) const;
  Leaves run() const;

  // If so, a run that shows the state starts that memory with zeros, and the first call has not.
  bool has_uninitialised_memory() const;

  Rerun with(Override override) const;

  // From a state on the CPU. It shows the next one.
  Rerun from(const c10::IValue& state) const;
};

// The tensors and numbers of a model's state, on the CPU, under names such as "state.cache".
Leaves state_leaves(const c10::IValue& state);

// Pairs an operator of one form of a graph with the same of another, although passes remove and reorder nodes.
std::string identity_of(const Node& node);

}  // namespace mpsrun
