// Chooses the plan for one form of call: by fixed rules, or by measuring.
#pragma once

#include "jobs/progress.h"
#include "measure/compare.h"
#include "plan/plan.h"

namespace mpsrun {

struct Tuning {
  const Program& placed;
  Executable& general;   // Runs `placed`, for inputs of any form.
  const Stack& inputs;   // On the CPU.
  const Leaves& wanted;  // What a plan must agree with.
  Criteria criteria;
};

struct Choice {
  std::optional<Plan> plan;  // None if the general graph stays.
  std::optional<PlanInfo> info;
};

// Never fails: a plan that the device refuses or gets wrong is dropped.
Choice choose_plan(const Job& job, const Tuning& tuning, const Progress& progress);

}  // namespace mpsrun
