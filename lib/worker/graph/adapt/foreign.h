// Brings a model to a foreign device, which finds its fallbacks only as it runs.
#pragma once

#include "graph/adapt/adapted_model.h"
#include "graph/adapt/support/policy.h"

namespace mpsrun {

// Fills in `placed`, `general` and `later_fallbacks`. Each call is then held to the policy. `model` must outlive them.
void load_on_foreign_device(AdaptedModel& adapted, const LoadedModel& model, RefusalPolicy policy);

}  // namespace mpsrun
