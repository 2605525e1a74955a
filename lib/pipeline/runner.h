// The one way to call an adapted model: through a plan where it has one, and otherwise through the general graph.
#pragma once

#include "adapt/adapted_model.h"
#include "measure/timing/timing.h"
#include "pipeline/reference.h"
#include "pipeline/tuner.h"

namespace mpsrun {

// Its inputs are on the CPU, as the user gave them, and so are its outputs. Calls throw what the device throws.
class Runner {
 public:
  Runner(AdaptedModel adapted, PlanSettings settings, const Progress& progress);

  const AdaptedModel& adapted() const { return adapted_; }
  const Device& device() const { return *adapted_.device; }

  // One call from the present state. Values that a plan refuses, or fails on, go to the general graph.
  Leaves call(const Stack& inputs, uint64_t seed);
  Leaves call_general_graph(const Stack& inputs, uint64_t seed) const;

  // Returns to the state that the model was saved with.
  void reset_state() const { adapted_.general->reset_state(); }

  // Makes a plan for calls with this signature from the saved state, unless the settings or the model rule that out.
  void make_plan(const Call& example);

  // From now on, `call` does that for a signature that it has met often.
  void plan_frequent_calls() { plans_frequent_calls_ = true; }

  // And makes no more.
  void drop_plans();

  void report_to(const Progress& progress) { progress_ = &progress; }

  bool has_plans() const { return !plans_.empty(); }

  // How the last attempt at a plan went, once for each attempt.
  std::optional<PlanInfo> take_plan_info() { return std::exchange(plan_info_, std::nullopt); }

  // These four are about what `call` runs for the inputs that the model was adapted for.
  TimedCall timed_call() const;
  double time_transfers() const;
  const Program& program_in_use() const;
  std::vector<ForeignStep> foreign_steps() const;  // Of one more call.

 private:
  struct PlanInUse {
    Plan plan;
    int64_t debt = 0;  // The time that refused calls have wasted, less what the others saved.
  };

  bool may_plan() const;
  bool keeps_state() const { return adapted_.general->effects().keeps_state; }
  std::string signature_of(const Stack& cast, const c10::IValue& state) const;
  std::string plan_from(const Program& placed, Executable& general, const Call& example);
  void plan_from_state(const c10::IValue& state, const Stack& inputs);
  Leaves call_with_present_state(Executable& executable, const Stack& cast, uint64_t seed) const;
  std::optional<Leaves> call_plan(const Stack& cast, const std::string& signature, uint64_t seed);
  bool is_due_for_plan(const std::string& signature);
  Executable& executable_in_use() const;

  AdaptedModel adapted_;
  PlanSettings settings_;
  const Progress* progress_;
  std::unique_ptr<Engine> engine_;
  std::map<std::string, PlanInUse> plans_;  // By the signature of the cast inputs and the state, as the counts are.
  std::string own_signature_;               // Of the inputs that the model was adapted for, and its saved state.
  std::map<std::string, int64_t> call_counts_;
  bool plans_frequent_calls_ = false;
  std::optional<PlanInfo> plan_info_;
};

}  // namespace mpsrun
