// Turns a placed program into one for a single call signature: these shapes, dtypes and plain values.
#pragma once

#include "device/device.h"
#include "graph/ir/effects.h"
#include "graph/ir/program.h"
#include "graph/runtime/sketch.h"

namespace mpsrun {

struct Specialized {
  // A tensor's type has its sizes if they are fixed and nothing writes to it. Only such tensors may be rewritten.
  Program program;
  Effects effects{};  // They count its stores, if its updates are pure.
  int64_t operators_before = 0;
  bool depends_on_layout = false;  // If so, no tensor may get other strides, and nothing is rewritten.
  bool replayable = true;          // Every call queues the same work on the device, and nothing else.
};

// Runs the program once on the device. What no input's values can change becomes a constant: shape arithmetic, masks,
// values that are read back, and the choice of branches and loops. Dead casts, copies and repeats are left out.
// The shapes and plain values of the program's state are fixed too, so they belong to the signature. So does
// whether state and inputs share memory: if not, writes to them become pure updates, as far as that is possible.
// The program calls no autograd. Throws if it cannot be done.
// A sketch takes the inputs as they are, on the device, and may write to them.
Specialized specialize(const Program& placed, const Effects& effects, const Device& device, const Stack& inputs,
                       DryRun dry_run = DryRun::Computed);

}  // namespace mpsrun
