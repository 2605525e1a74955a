// The one way to call an adapted model: through a plan where it has one, and otherwise through the general graph.
#pragma once

#include "graph/adapt/adapted_model.h"
#include "graph/runtime/paths.h"
#include "measure/compare/rerun.h"
#include "measure/timing/timing.h"
#include "session/reference.h"
#include "session/tuner.h"

namespace mpsrun {

// Its inputs are on the CPU, as the user gave them, and so are its outputs. Calls throw what the device throws.
class Runner {
 public:
  Runner(AdaptedModel adapted, TuningOptions settings, const Progress& progress);

  const AdaptedModel& adapted() const { return adapted_; }
  const Device& device() const { return *adapted_.device; }

  // One call from the present state. Values that a plan refuses, or fails on, go to the general graph.
  Leaves call(const Stack& inputs, uint64_t seed);
  Leaves call_general_graph(const Stack& inputs, uint64_t seed);

  // For a caller that runs the general graph by itself.
  const Interpreter& lend_general_graph();

  // Whether `call` would now try a plan for these inputs, and whether a plan gave the outputs of the last one.
  bool has_plan_for(const Stack& inputs) const;
  bool last_call_had_plan() const { return last_plan_.has_value(); }

  const Paths& paths_of_last_call() const { return last_paths_; }

  // The last call again, from the saved state, through the graph that served it.
  Rerun rerun_on_device(const Stack& inputs, uint64_t seed) const;
  Rerun rerun_on_cpu(const Stack& inputs, uint64_t seed) const;

  // What its outputs are held to.
  const Criteria& criteria() const;

  // A copy of the present state on the CPU, and the way back to it.
  c10::IValue copy_state() const;
  void restore_state(const c10::IValue& copy) const;

  // Returns to the state that the model was saved with.
  void reset_state() const { adapted_.general->reset_state(); }

  // Makes a plan for calls with this signature from the saved state, unless the settings or the model rule that out.
  void make_plan(const Call& example);

  // From now on, `call` does that for a signature that it has met often.
  void plan_frequent_calls() { plans_frequent_calls_ = true; }

  // And makes no more.
  void drop_plans();

  // Drops the plan of `make_plan`, and notes why among its candidates.
  void reject_plan(const std::string& reason);

  void report_to(const Progress& progress) { progress_ = &progress; }

  bool has_plans() const { return !plans_.empty(); }

  // For each plan that was made, the calls that it has served and refused.
  const std::vector<PlanUse>& plan_uses() const { return uses_; }

  // How the last attempt at a plan went, once for each attempt.
  std::optional<PlanInfo> take_plan_info() { return std::exchange(plan_info_, std::nullopt); }

  // These four are about what `call` runs for the inputs that the model was adapted for.
  TimedCall timed_call() const;
  double time_transfers() const;
  const Program& program_in_use() const;
  std::vector<CallPart> call_parts() const;  // Of one more call.

 private:
  struct PlanInUse {
    Plan plan;
    size_t use = 0;    // Its place in `uses_`.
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
  TuningOptions settings_;
  const Progress* progress_;
  std::unique_ptr<Engine> engine_;
  std::map<std::string, PlanInUse> plans_;  // By the signature of the cast inputs and the state, as the counts are.
  std::string own_signature_;               // Of the inputs that the model was adapted for, and its saved state.
  std::map<std::string, int64_t> call_counts_;
  bool plans_frequent_calls_ = false;
  std::optional<PlanInfo> plan_info_;
  std::vector<PlanUse> uses_;
  std::optional<Program> last_plan_;
  Paths last_paths_;
  mutable std::optional<Criteria> criteria_;
};

}  // namespace mpsrun
