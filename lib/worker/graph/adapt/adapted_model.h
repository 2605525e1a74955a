// A model that is ready for one device: cast, placed, and with a fallback wherever the device refuses an operator.
#pragma once

#include "graph/adapt/placement/place.h"
#include "graph/adapt/retype.h"
#include "graph/adapt/support/refusal.h"
#include "graph/runtime/interpreter.h"
#include "protocol/options.h"

namespace mpsrun {

struct FirstCall {
  Leaves outputs;
  std::optional<double> move_ms;  // Neither time is there for a device that is not timed.
  std::optional<double> call_ms;
};

struct AdaptedModel {
  const Device* device = nullptr;
  std::shared_ptr<WeightStore> weights;
  Program frozen;   // What it was made from.
  Program program;  // Cast, but not placed. `support` and `constraints` name its nodes.
  Stack inputs{};   // Cast, and on the CPU.
  Workarounds workarounds{};
  std::vector<DtypeCast> casts{};
  Support support{};                     // What the device refuses.
  std::vector<const Node*> requested{};  // What --cpu-op names.
  PlacementConstraints constraints{};    // Both together.
  Findings findings{};

  // Only where there were inputs to run.
  PlacedProgram placed{};
  std::shared_ptr<Interpreter> general{};  // Runs the placed graph, for inputs of any shape.
  FirstCall first_call{};                  // Its session takes it.

  // Those that the calls on a foreign device have met so far.
  std::shared_ptr<Findings> later_fallbacks = std::make_shared<Findings>();

  // Other inputs, with the casts that the program got.
  Stack cast_inputs(Stack others) const;

  // Whether the fallbacks serve these inputs too. Limits inside kernels depend on shapes.
  bool suits(const Stack& others) const;
};

}  // namespace mpsrun
