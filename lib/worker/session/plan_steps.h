// The steps of a plan, by the names that flags give them.
#pragma once

#include "engine/engine.h"
#include "protocol/options.h"

namespace mpsrun {

bool allows_plan(const StepChoice& choice);

PlanSteps with_choice(PlanSteps options, const StepChoice& choice);

// Whether a flag has decided this step, so that it is not tuned.
bool decides(const StepChoice& choice, PlanSwitch step);

// The flags that turn what --optimize auto takes into `chosen`, or into no plan.
std::vector<std::string> flags_between(const PlanSteps& usual, const std::optional<PlanSteps>& chosen);

}  // namespace mpsrun
