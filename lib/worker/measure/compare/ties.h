// Tells a wrong index from one that differs only because two scores tie.
#pragma once

#include "measure/compare/precision.h"
#include "measure/compare/rerun.h"

namespace mpsrun {

// Whether the operator picks indices by score: argmax, top-k, sort, max pools, NMS and their like.
bool selects_by_score(const Node& node);

// Whether `chosen` is as good a result of that operator as `own`, the CPU's for these CPU arguments. Without a
// precision, only equal scores tie.
bool is_tie(const Node& node, const Stack& arguments, const Stack& own, const Stack& chosen,
            const std::optional<Precision>& precision);

bool may_have_ties(const Program& program);

// The warning that this operator has broken one in another way than the CPU.
Finding tie_finding(const Node& node);

struct TieReplay {
  Leaves outputs;
  std::vector<const Node*> ties;
  Rerun on_cpu;  // With those choices.
};

// Runs on the CPU again, but takes the device's choice wherever the scores tie within tolerance. If the outputs
// then match the device's, ties explain all of the difference, however far downstream it shows.
// Returns nothing if no tie was broken differently.
std::optional<TieReplay> replay_ties(const Rerun& on_device, const Rerun& on_cpu, const Precision& precision);

}  // namespace mpsrun
