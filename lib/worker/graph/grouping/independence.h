// Proves that a group gives each item what it gives alone, for any items of one signature and number.
#pragma once

#include "data/tensor/nested.h"
#include "graph/grouping/row_tracker.h"
#include "graph/runtime/interpreter.h"

namespace mpsrun {

// How a group's outputs become those of its items.
struct Sharing {
  struct Output {
    Leaf shared;  // What every item gets, unless it has rows.
    std::optional<Rows> rows;
    bool has_new_dimension = false;
  };
  std::vector<Output> outputs;

  std::vector<Leaves> split(const Leaves& grouped, int64_t count) const;
};

struct GroupCall {
  Stack alone;  // The first item's arguments, on the CPU.
  Stack grouped;
  std::vector<size_t> own;  // The arguments that were joined.
  int64_t count = 0;
};

struct Proof {
  Sharing sharing;
  Leaves alone;  // The outputs of the two runs.
  Leaves grouped;
};

// Runs the placed program for the first item and for the group, in step, on the device. Throws Obstacle, or what the
// device throws when it is out of memory.
Proof prove_independence(const Program& placed, const Device& device, const Effects& effects, const GroupCall& call);

}  // namespace mpsrun
