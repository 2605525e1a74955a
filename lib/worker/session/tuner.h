// Chooses the plan for one call signature: by fixed rules, or by measuring.
#pragma once

#include "engine/engine.h"
#include "measure/compare/compare.h"

namespace mpsrun {

struct TuningOptions {
  Optimization level = Optimization::Auto;
  double tune_seconds = 0;
  bool portable = false;
  StepChoice steps{};
  uint64_t seed = 0;
  ComparisonOptions comparison{};
};

struct PlanTarget {
  const Program& placed;
  Executable& general;   // Runs `placed`, for inputs of any shape.
  const Stack& inputs;   // On the CPU.
  const Leaves& wanted;  // What a plan must agree with.
  Criteria criteria;
  WeightStore& weights;
  bool was_cast = false;
};

struct PlanChoice {
  std::optional<Plan> plan;  // None if the general graph stays.
  PlanInfo info;
};

// Never fails: a plan that the device refuses or gets wrong is dropped.
PlanChoice choose_plan(const Engine& engine, const PlanTarget& request, const TuningOptions& settings);

}  // namespace mpsrun
