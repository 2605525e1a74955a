// Tells a wrong index from one that differs only because two scores tie.
#pragma once

#include "measure/compare/precision.h"
#include "tensor/leaves.h"

namespace mpsrun {

// Whether the operator picks indices by score: argmax, top-k, sort, NMS and their like.
bool selects_by_score(const Node& node);

// Whether `chosen` is as good a result of that operator as `own`, the CPU's for these CPU arguments.
bool is_tie(const Node& node, const Stack& arguments, const Stack& own, const Stack& chosen,
            const Precision& precision);

struct Run {
  const Program& program;
  const Device& device;
  const Stack& inputs;
};

struct TieReplay {
  Leaves outputs;
  std::vector<const Node*> ties;
};

// Runs on the CPU again, but takes the device's choice wherever the scores tie within tolerance. If the outputs
// then match the device's, ties explain all of the difference, however far downstream it shows.
// Returns nothing if no tie was broken differently.
std::optional<TieReplay> replay_ties(const Run& on_device, const Run& on_cpu, const Precision& precision,
                                     uint64_t seed);

}  // namespace mpsrun
