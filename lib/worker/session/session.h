// The one way to call a model, for every command. It adapts the model to the device, adapts it again for inputs that
// need a further fallback, makes plans, and gives up a plan that a check shows to be wrong. It writes no report: the
// caller asks for its findings. It belongs to one thread, and the model and the device must outlive it.
#pragma once

#include "graph/adapt/adapt.h"
#include "session/runner.h"
#include "session/verdict.h"

namespace mpsrun {

struct SessionOptions {
  AdaptOptions adapt;
  TuningOptions plans;
  bool repair = false;        // On a mismatch, `run_and_compare` tries workarounds until none is left.
  bool serves_items = false;  // Calls keep coming, so frequent ones get plans by themselves.
};

// What a call gave, and what the CPU says of it.
struct JudgedCall {
  Leaves outputs;
  Verdict verdict;
  bool blames_shortcut = false;  // It matched only when it was repeated without a plan or a group.
};

class Session {
 public:
  Session(const LoadedModel& model, Program frozen, const Device& device, SessionOptions options,
          const Progress& progress);

  // A call does this by itself. The fallbacks of earlier inputs are kept, so two kinds of input cannot undo each
  // other's. Throws FailsOnDevice, also if a carried state would be lost.
  void adapt_for(const Stack& inputs, const State& state = {});
  bool is_adapted_for(const Stack& inputs);
  int64_t adaptations() const { return adaptations_; }

  // One call for each piece, with the state going from one to the next and the seed counting up. Inputs and outputs
  // are on the CPU. If a call from the saved state fails only on the device, the model is adapted for it, and all are
  // made again. Throws FailsOnDevice.
  std::vector<Leaves> call(const std::vector<Stack>& pieces, uint64_t seed, State& state, Route route = Route::Fastest);
  Leaves call(const Stack& inputs, uint64_t seed, Route route = Route::Fastest);

  // From the saved state, for inputs that it is adapted for. Throws what the device throws.
  Leaves call_as_adapted(const Stack& inputs, uint64_t seed);

  // A call that leaves everything on the device, and does not wait for it. Its inputs come from `upload` or from
  // earlier results, and keep what the model writes to them. The next call may change its result. Until `wait` has
  // returned, the work may still fail, and nothing that was read of it counts.
  Stack upload(const Stack& inputs);
  c10::IValue start(const Stack& uploaded, uint64_t seed, State& state);
  void wait(State& state);

  // Inputs like these will come often. `plan_for` makes their plan now, and again after any adaptation; it is the call
  // that is timed. After `declare`, a call makes it as soon as that pays.
  void plan_for(const Call& example);
  void declare(const Stack& inputs) { schedule_.declare(call_signature(inputs)); }

  // The rule for every check: before the device is blamed for a mismatch, `repeat_plainly` makes the call through the
  // general graph. If that matches, the plans are given up. `was_grouped` asks for it even if there is none.
  JudgedCall settle(JudgedCall judged, const std::function<JudgedCall()>& repeat_plainly, bool was_grouped = false);

  // Whether two results for the same inputs agree.
  bool agree(const Leaves& a, const Leaves& b) const;

  // These need a first adaptation.
  const Runner& runner() const { return *runner_; }
  FirstCall take_first_call() { return std::exchange(first_call_, {}); }
  Rerun lend_general_graph() { return runner_->lend_general_graph(); }
  const Paths& paths_of_last_call() const { return paths_; }

  // Each of those since it was last asked.
  Findings take_findings();
  std::optional<PlanInfo> take_plan_info() { return runner_ ? runner_->take_plan_info() : std::nullopt; }

  // Of the earlier adaptations too.
  std::vector<PlanUse> plan_uses() const;

  void report_to(const Progress& progress);

 private:
  Leaves call_and_wait(const CallRequest& request, State& state);
  void serve(const CallRequest& request, State& state, const Runner::Finish& finish);
  bool runs_on_cpu(const std::vector<Stack>& pieces, uint64_t seed) const;
  void give_up_plans(const Comparison& comparison);
  void rest() const;

  const LoadedModel& model_;
  Program frozen_;
  const Device& device_;
  SessionOptions options_;
  const Progress* progress_;
  bool has_branches_;
  bool has_silent_limit_in_branch_;
  std::unique_ptr<Runner> runner_;
  int64_t adaptations_ = 0;
  FirstCall first_call_;
  PlanSchedule schedule_;
  std::optional<Call> example_;
  std::set<std::string> suited_signatures_;
  std::map<std::string, Error> refused_signatures_;
  std::vector<PlanUse> earlier_uses_;
  Paths paths_;
  Findings findings_;
};

}  // namespace mpsrun
