// A session's model as it is adapted now, with its plans. It serves each call through a plan where it has one, and
// otherwise through the general graph.
#pragma once

#include "graph/adapt/adapted_model.h"
#include "graph/runtime/paths.h"
#include "measure/compare/rerun.h"
#include "measure/timing/timing.h"
#include "session/plan_schedule.h"
#include "session/reference.h"
#include "session/state.h"
#include "session/tuner.h"

namespace mpsrun {

enum class Route : uint8_t { Fastest, GeneralGraph };

struct CallRequest {
  Stack inputs;
  uint64_t seed = 0;
  Route route = Route::Fastest;
  bool is_uploaded = false;  // Otherwise the inputs are on the CPU, as the user gave them.
};

class Runner {
 public:
  Runner(AdaptedModel adapted, TuningOptions settings, const Progress& progress);

  const AdaptedModel& adapted() const { return adapted_; }
  const Device& device() const { return *adapted_.device; }
  const Effects& effects() const { return adapted_.general->effects(); }

  // What its outputs are held to.
  const Criteria& criteria() const;

  // Values that a plan refuses, or fails on, go to the general graph. `finish` gets the result while that is still
  // possible. Throws what the device throws.
  using Finish = std::function<void(const c10::IValue&)>;
  void call(const CallRequest& request, State& state, PlanSchedule& schedule, const Finish& finish);

  // The saved state, or a copy from the CPU, where the engine computes.
  State saved_state() const;
  State uploaded_state(const c10::IValue& on_host) const;

  // For calls that are known to fail. They are made on the CPU, since a device may crash on them, or not notice.
  void keep_writes_before_failure(const std::vector<Stack>& pieces, uint64_t seed, State& state) const;

  // Whether `call` would now try a plan for these inputs, and whether a plan gave the outputs of the last one.
  bool has_plan_for(const Stack& inputs, const State& state) const;
  bool last_call_had_plan() const { return last_plan_.has_value(); }
  const Paths& paths_of_last_call() const { return last_paths_; }

  // The last call again, from the saved state, through the graph that served it.
  Rerun rerun_on_device(const Stack& inputs, uint64_t seed) const;
  Rerun rerun_on_cpu(const Stack& inputs, uint64_t seed) const;

  // For a caller that runs the general graph by itself, which then counts as the last call.
  Rerun lend_general_graph();

  // Makes a plan for calls with this signature from the saved state, unless the settings or the model rule that out.
  void make_plan(const Call& example);

  // For the step of a loop whose caller checks the results, and calls it with inputs like these, which are on the
  // device. Making it may write to them as a call would. Nothing if the settings rule plans out. Throws if it cannot be
  // made.
  std::optional<Plan> plan_for_loop(const Stack& uploaded) const;

  // Drops the plans of `call`, and makes no more.
  void drop_plans();

  // Drops the plan of `make_plan`, and notes why among its candidates.
  void reject_plan(const std::string& reason);

  void report_to(const Progress& progress) { progress_ = &progress; }
  bool has_plans() const { return !plans_.empty(); }

  // For each plan that was made, the calls that it has served and refused.
  const std::vector<PlanUse>& plan_uses() const { return uses_; }

  // How the last attempt at a plan went, once for each attempt.
  bool has_plan_info() const { return plan_info_.has_value(); }
  std::optional<PlanInfo> take_plan_info() { return std::exchange(plan_info_, std::nullopt); }

  // These are about what `call` runs for the example of `make_plan`, or else for the inputs that it was adapted for.
  TimedCall timed_call() const;
  double time_transfers() const;
  const Program& program_in_use() const;
  std::vector<CallPart> call_parts() const;  // Of one more call. Empty where libtorch computes.

 private:
  struct PlanInUse {
    Plan plan;
    size_t use = 0;    // Its place in `uses_`.
    int64_t debt = 0;  // The time that refused calls have wasted, less what the others saved.
  };

  bool may_plan() const;
  std::string signature_of(const Stack& cast, const c10::IValue& state) const;
  std::string plan_from(const Program& placed, Executable& general, const Call& example);
  void plan_from_state(const c10::IValue& state, const Stack& inputs);
  void call_on(Executable& executable, const CallRequest& request, State& state, const Finish& finish);
  bool call_plan(const std::string& signature, const CallRequest& request, State& state, const Finish& finish);
  Executable& executable_in_use() const;

  AdaptedModel adapted_;
  TuningOptions settings_;
  const Progress* progress_;
  std::unique_ptr<Engine> engine_;
  std::map<std::string, PlanInUse> plans_;  // By the signature of the cast inputs and the state.
  Stack example_;                           // Cast, and on the CPU.
  std::string example_signature_;
  std::optional<PlanInfo> plan_info_;
  std::vector<PlanUse> uses_;
  std::optional<Program> last_plan_;
  Paths last_paths_;
  mutable std::optional<Criteria> criteria_;
};

}  // namespace mpsrun
