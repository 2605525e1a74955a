#include "session/tuner.h"

#include <c10/util/ScopeExit.h>

#include "base/clock.h"
#include "base/text.h"
#include "graph/runtime/exceptions.h"
#include "graph/runtime/foreign_device.h"
#include "measure/compare/rerun.h"
#include "measure/timing/profile.h"
#include "measure/timing/steady.h"
#include "protocol/statistics.h"
#include "session/plan_steps.h"
#include "session/state.h"

namespace mpsrun {
namespace {

// A candidate must win by more than noise.
constexpr double least_gain = 1.02;
constexpr int comparison_rounds = 5;
constexpr double comparison_round_ms = 30;

// Values that are as valid as these: the same ones in another order, and floats a little smaller.
Stack other_inputs(const Stack& inputs) {
  Stack moved = map_tensors(inputs, [](const at::Tensor& tensor) {
    const at::Tensor rolled = tensor.flatten().roll(1).reshape(tensor.sizes());
    return tensor.is_floating_point() ? rolled.mul(0.75) : rolled;
  });
  if (!std::ranges::equal(tensors_in(moved), tensors_in(inputs), &at::Tensor::equal)) return moved;
  return map_tensors(inputs, [](const at::Tensor& tensor) { return tensor.eq(0).to(tensor.scalar_type()); });
}

// Where another library computes, it has kernels of its own.
void count_work(const PlanTarget& request, Plan& plan, PlanInfo& info) {
  const Device& device = request.general.device();
  info.kernels_before = count_kernels(request.placed, device, request.inputs).kernels;
  Executable& executable = *plan.executable;
  if (!executable.traffic_of_last_call()) {
    const KernelCount count = count_kernels(plan.program, device, request.inputs);
    info.kernels_after = count.kernels;
    info.transferred_bytes = count.transferred_bytes;
    info.copied_state_bytes = plan.copied_state_bytes;
    return;
  }
  executable.run(request.inputs, 0);
  const std::vector<CallPart> parts = executable.parts_of_last_call();
  int64_t kernels = 0;
  for (const CallPart& part : parts) kernels += part.kernels;
  const Traffic traffic = executable.traffic_of_last_call().value_or(Traffic());
  info.kernels_after = kernels;
  info.regions = std::ranges::count(parts, true, &CallPart::is_region);
  info.transferred_bytes = traffic.transferred_bytes;
  info.copied_state_bytes = traffic.copied_state_bytes;
}

class Tuner {
 public:
  Tuner(const Engine& engine, const PlanTarget& request, const TuningOptions& settings, PlanInfo& info)
      : engine_(engine),
        request_(request),
        settings_(settings),
        info_(info),
        deadline_ms_(now_milliseconds() + settings.tune_seconds * 1000),
        specialized_(specialize(request.placed, request.general.effects(), request.general.device(), request.inputs)) {
    info.operators_before = specialized_.operators_before;
  }

  std::optional<Plan> run() {
    const PlanSteps usual = engine_.default_steps(specialized_.program);
    options_ = with_choice(usual, settings_.steps);
    options_.has_wider_reference = request_.was_cast;
    best_ = build(options_);
    if (!best_ && was_outside_guards_) {
      // These bring the kernels that need guards.
      options_.fused_operators = false;
      options_.attention = false;
      options_.vendor_kernels = false;
      best_ = build(options_);
    }
    if (!best_) {
      options_ = {};
      best_ = build(options_);
    }
    if (settings_.level == Optimization::Tune && request_.general.device().is_timed()) {
      search();
      info_.flags = flags_between(usual, best_ ? std::optional(options_) : std::nullopt);
    }
    return std::move(best_);
  }

 private:
  std::string first_difference(const Leaves& actual, const Leaves& wanted) const {
    for (const LeafComparison& leaf : compare_leaves(actual, wanted, request_.criteria)) {
      if (leaf.status == Status::Mismatch) return concat(leaf.name, " differs: ", leaf.message);
    }
    return {};
  }

  std::string disagreement(Executable& executable, const Stack& inputs, const Leaves& wanted) const {
    std::string difference = first_difference(executable.run(inputs, settings_.seed), wanted);
    if (!difference.empty() || !executable.effects().keeps_state) return difference;
    request_.general.run(inputs, settings_.seed);
    return first_difference(state_leaves(executable.state()), state_leaves(request_.general.state()));
  }

  // A second input shows what a plan has wrongly kept of the first.
  std::string fault_of(Plan& plan) {
    if (std::string fault = disagreement(*plan.executable, request_.inputs, request_.wanted); !fault.empty())
      return fault;
    // A loop on values may never end for an input that was made up.
    if (std::ranges::count(all_nodes(*plan.program.graph), c10::prim::Loop, &Node::kind) > 0) return {};
    const Stack other = other_inputs(request_.inputs);
    try {
      if (!other_outputs_) other_outputs_ = request_.general.run(other, settings_.seed);
    } catch (const std::exception&) {
      return {};  // The model itself refuses it.
    }
    try {
      const std::string fault = disagreement(*plan.executable, other, other_outputs_.value_or(Leaves()));
      return fault.empty() ? fault : "for a second input, " + fault;
    } catch (const OutsideGuards&) {
      return {};
    }
  }

  // A call that late guards refuse must leave no trace.
  void require_cheap_refusal(const Plan& plan) const {
    const bool needs_copy = plan.refusal_leaves_trace() && request_.general.effects().keeps_state;
    if (needs_copy && !is_small_state(request_.placed.self._ivalue()))
      throw OutsideGuards("its guards would need a copy of the model's state for each call");
  }

  std::optional<Plan> build(const PlanSteps& options) {
    Candidate candidate;
    std::optional<Plan> plan;
    engine_.search_for_kernels(options.kernel_search);
    const auto end_search = c10::make_scope_exit([&] { engine_.search_for_kernels(false); });
    try {
      plan = engine_.compile(draft_plan(specialized_, options, request_.weights), options, request_.inputs);
      if (std::ranges::count(info_.candidates, plan->steps, &Candidate::steps) > 0) return std::nullopt;
      candidate.steps = plan->steps;
      require_cheap_refusal(*plan);
      candidate.dropped = fault_of(*plan);
    } catch (const OutsideGuards& outside) {
      candidate.dropped = outside.what();
      was_outside_guards_ = true;
    } catch (const std::exception& error) {
      candidate.dropped = explain_exception(error).message;
    }
    info_.candidates.push_back(candidate);
    return candidate.dropped.empty() ? std::move(plan) : std::nullopt;
  }

  bool beats_best(Executable& challenger, const std::vector<std::string>& steps) {
    Executable& holder = best_ ? *best_->executable : request_.general;
    const Schedule schedule{.warmup_calls = 0,
                            .rounds = comparison_rounds,
                            .round_ms = comparison_round_ms,
                            .least_calls_in_round = 2,
                            .deadline_ms = deadline_ms_};
    const std::vector<Samples> samples =
        time_interleaved({steady_call(challenger, request_.inputs), steady_call(holder, request_.inputs)}, schedule);
    const double challenger_ms = quantile(samples[0].round_medians_ms, 0.5);
    const double holder_ms = quantile(samples[1].round_medians_ms, 0.5);
    for (Candidate& candidate : info_.candidates) {
      if (candidate.steps == steps) candidate.median_ms = challenger_ms;
      if (best_ && candidate.steps == best_->steps) candidate.median_ms = holder_ms;
    }
    return challenger_ms * least_gain < holder_ms;
  }

  bool has_time() const { return now_milliseconds() < deadline_ms_; }

  // Flips one switch at a time, and keeps what wins. Last, the general graph gets its chance.
  void search() {
    for (const PlanSwitch flipped : engine_.switches_to_tune()) {
      if (!has_time()) break;
      if (decides(settings_.steps, flipped)) continue;
      PlanSteps options = options_;
      if (!decides(settings_.steps, &PlanSteps::kernel_search))
        options.kernel_search = engine_.can_search_for_kernels();
      options.*flipped = !(options.*flipped);
      std::optional<Plan> plan = build(options);
      if (!plan || !beats_best(*plan->executable, plan->steps)) continue;
      best_ = std::move(plan);
      options_ = options;
    }
    if (!best_ || !has_time()) return;
    info_.candidates.emplace_back();
    if (beats_best(request_.general, {})) best_.reset();
  }

  const Engine& engine_;
  const PlanTarget& request_;
  const TuningOptions& settings_;
  PlanInfo& info_;
  double deadline_ms_;
  Specialized specialized_;
  std::optional<Leaves> other_outputs_;
  PlanSteps options_;
  bool was_outside_guards_ = false;
  std::optional<Plan> best_;
};

}  // namespace

PlanChoice choose_plan(const Engine& engine, const PlanTarget& request, const TuningOptions& settings) {
  PlanChoice choice;
  const double start_ms = now_milliseconds();
  try {
    choice.plan = Tuner(engine, request, settings, choice.info).run();
    if (choice.plan) count_work(request, *choice.plan, choice.info);
  } catch (const std::exception& error) {
    choice.info.candidates.push_back({.steps = {"fixed shapes"}, .dropped = explain_exception(error).message});
  }
  request.weights.release_unused();
  choice.info.seconds = (now_milliseconds() - start_ms) / 1000;
  if (choice.plan) {
    choice.info.steps = choice.plan->steps;
    choice.info.operators_after = choice.plan->operators;
  }
  return choice;
}

}  // namespace mpsrun
