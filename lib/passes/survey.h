// Finds every operator that a device refuses, in one run.
#pragma once

#include "passes/locations.h"

namespace mpsrun {

struct Refusal {
  const Node* node = nullptr;
  std::string reason;
  bool float64 = false;     // The reason is float64 or complex128.
  bool widens = false;      // It makes that dtype from operands that do not have it.
  bool own_choice = false;  // A plain .to(device) leaves it on the CPU too.
};

struct Survey {
  std::vector<Refusal> refusals;  // In the order in which they ran.
  Directions directions;          // Keeps all of them on the host.
};

// Whether the graph or its tensors show, without a run, that a survey is needed.
bool foresees_refusal(const Program& program, const Stack& inputs, const Device& device);

// Runs the program on the CPU, and tries each operator on the device with copies of its arguments.
// Throws what the CPU throws.
Survey survey(const Program& program, const Stack& inputs, const Device& device);

bool is_out_of_memory(const std::string& message);

}  // namespace mpsrun
