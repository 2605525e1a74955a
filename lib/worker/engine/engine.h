// What computes a plan. A Device says where tensors are; an Engine says how a whole call is run there.
//
// docs/architecture.md says how to add one.
#pragma once

#include "graph/plan/draft.h"
#include "graph/runtime/executable.h"
#include "graph/runtime/guard_checks.h"

namespace mpsrun {

// A model that is compiled for one call signature: these shapes, dtypes and plain values.
struct Plan {
  Program program;  // What the profile times operator by operator.
  std::shared_ptr<Executable> executable;
  std::vector<std::string> steps;  // Those that changed something.
  int64_t operators = 0;
  int64_t copied_state_bytes = 0;
  bool has_late_guards = false;  // They speak only after the call.
  bool defers_stores = false;
  bool is_repeatable = false;  // After a call that failed, the general graph can make it from the state as it then is.

  bool refusal_leaves_trace() const { return has_late_guards && !is_repeatable; }
};

using PlanSwitch = bool PlanSteps::*;

int64_t count_operators(Graph& graph);

// All of a plan but its executable, from a draft that has had its last rewrite and its guards. Its program does the
// updates in place.
Plan finished_plan(const PlanDraft& draft, const Guards& guards);

// The rewrites that save work wherever a plan runs.
PlanSteps steps_for_any_engine();

class Engine {
 public:
  virtual ~Engine() = default;

  // What --optimize auto takes for this specialized program.
  virtual PlanSteps default_steps(const Program& specialized) const = 0;

  // What --optimize tune tries the other way, the likeliest gain first.
  virtual std::vector<PlanSwitch> switches_to_tune() const = 0;

  // While this is on, a new plan may try several kernels for each shape, and keep the fastest.
  virtual void search_for_kernels(bool /*on*/) const {}
  virtual bool can_search_for_kernels() const { return false; }

  // `inputs` are on the CPU, and have the draft's signature. The caller checks the plan's outputs, and drops a plan
  // that is wrong or that throws. Fused attention is exact only within bounds, so an engine whose options allow it must
  // call insert_guards, and enforce them in its Executable, except for the step of a loop.
  virtual Plan compile(PlanDraft draft, const PlanSteps& options, const Stack& inputs) const = 0;
};

}  // namespace mpsrun
