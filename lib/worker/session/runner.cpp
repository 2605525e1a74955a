#include "session/runner.h"

#include <c10/util/ScopeExit.h>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "device/transfer.h"
#include "engine/libtorch/engine.h"
#include "engine/mlx/plans.h"
#include "graph/runtime/exceptions.h"
#include "measure/timing/steady.h"
#include "session/plan_steps.h"
#include "session/verdict.h"

namespace mpsrun {
namespace {

// A plan takes some calls' time to make, and memory to keep.
constexpr int64_t calls_before_plan = 100;
constexpr int64_t calls_before_tuning = 10;
constexpr size_t most_plans = 4;

// Bounds the memory of a batch in which every item has another shape.
constexpr size_t most_signatures_counted = 1000;

// A plan is dropped if it refuses more than one call in five, for long.
constexpr int64_t cost_of_refusal = 4;
constexpr int64_t largest_debt = 100;

bool was_cast_to_half(const AdaptedModel& adapted) {
  return std::ranges::count(adapted.casts, at::kHalf, &DtypeCast::to) > 0 &&
         precision_of(adapted.frozen, {}, cpu_device()).name != "float16";
}

// Copying the outputs back waits for the device, but does not ask whether it failed.
Leaves finished(Leaves outputs, const Device& device) {
  device.synchronize();
  return outputs;
}

}  // namespace

Runner::Runner(AdaptedModel adapted, TuningOptions settings, const Progress& progress)
    : adapted_(std::move(adapted)),
      settings_(std::move(settings)),
      progress_(&progress),
      engine_(open_mlx_engine(*adapted_.general)) {
  if (!engine_) engine_ = open_libtorch_engine(device(), settings_.portable);
}

bool Runner::may_plan() const {
  return settings_.level != Optimization::Off && allows_plan(settings_.steps) &&
         !adapted_.general->effects().calls_autograd;
}

std::string Runner::signature_of(const Stack& cast, const c10::IValue& state) const {
  std::string signature = call_signature(cast);
  if (!keeps_state()) return signature;
  for (const at::Tensor& tensor : tensors_in(state)) signature += tensor.is_cpu() ? 'h' : 'd';
  return signature + call_signature({state});
}

const Criteria& Runner::criteria() const {
  return criteria_ ? *criteria_ : criteria_.emplace(criteria_for(adapted_, settings_.comparison, device()));
}

bool Runner::has_plan_for(const Stack& inputs) const {
  return has_plans() && plans_.contains(signature_of(adapted_.cast_inputs(inputs), adapted_.general->state()));
}

const Interpreter& Runner::lend_general_graph() {
  last_plan_.reset();
  return *adapted_.general;
}

Rerun Runner::rerun_on_device(const Stack& inputs, uint64_t seed) const {
  Program program = last_plan_.value_or(adapted_.placed.program);
  if (keeps_state()) program.self = adapted_.placed.program.self;
  return {program, &device(), adapted_.general->effects(), std::vector<Stack>(1, adapted_.cast_inputs(inputs)), seed};
}

Rerun Runner::rerun_on_cpu(const Stack& inputs, uint64_t seed) const {
  return {adapted_.frozen, &cpu_device(), adapted_.general->effects(), std::vector<Stack>(1, inputs), seed};
}

c10::IValue Runner::copy_state() const { return copy_to_host(adapted_.general->state()); }

void Runner::restore_state(const c10::IValue& copy) const {
  adapted_.general->set_state(copy_to(device(), {copy}).front());
}

Leaves Runner::call_general_graph(const Stack& inputs, uint64_t seed) {
  last_plan_.reset();
  last_paths_.clear();
  const PathRecorder recorder(last_paths_);
  Executable& general = *adapted_.general;
  device().seed(seed);
  return finished(leaves_of(general.call(general.upload(adapted_.cast_inputs(inputs)))), device());
}

// Between calls the general graph holds the state.
Leaves Runner::call_with_present_state(Executable& executable, const Stack& cast, uint64_t seed) const {
  Executable& general = *adapted_.general;
  if (!keeps_state()) return finished(executable.run(cast, seed), device());
  executable.set_state(general.state());
  const auto hand_back = c10::make_scope_exit([&] { general.set_state(executable.state()); });
  device().seed(seed);
  return finished(leaves_of(executable.call(executable.upload(cast))), device());
}

std::optional<Leaves> Runner::call_plan(const Stack& cast, const std::string& signature, uint64_t seed) {
  auto& [plan, use, debt] = plans_.at(signature);
  last_paths_.clear();
  const PathRecorder recorder(last_paths_);
  try {
    Leaves outputs = call_with_present_state(*plan.executable, cast, seed);
    debt = std::max<int64_t>(debt - 1, 0);
    ++uses_[use].served;
    last_plan_ = plan.program;
    return outputs;
  } catch (const std::exception& error) {
    // Only guards leave the state as it was.
    if (keeps_state() && dynamic_cast<const OutsideGuards*>(&error) == nullptr) throw;
    progress_->log("the general graph takes a call, since " + explain_exception(error).message);
    ++uses_[use].refused;
    debt += cost_of_refusal;
    if (debt > largest_debt) plans_.erase(signature);
    return std::nullopt;
  }
}

bool Runner::is_due_for_plan(const std::string& signature) {
  if (!plans_frequent_calls_ || plans_.size() == most_plans) return false;
  if (call_counts_.size() == most_signatures_counted) call_counts_.clear();
  return ++call_counts_[signature] == (settings_.level == Optimization::Tune ? calls_before_tuning : calls_before_plan);
}

Leaves Runner::call(const Stack& inputs, uint64_t seed) {
  if (!may_plan()) return call_general_graph(inputs, seed);
  const Stack cast = adapted_.cast_inputs(inputs);
  const std::string signature = signature_of(cast, adapted_.general->state());
  if (plans_.contains(signature)) {
    std::optional<Leaves> outputs = call_plan(cast, signature, seed);
    return outputs ? std::move(*outputs) : call_general_graph(cast, seed);
  }
  if (!is_due_for_plan(signature)) return call_general_graph(cast, seed);
  const c10::IValue state = keeps_state() ? copy_state() : c10::IValue();
  Leaves outputs = call_general_graph(cast, seed);
  // Only now, so that a bad input is not taken for a bad plan.
  plan_from_state(state, inputs);
  return outputs;
}

// Planning makes calls of its own, so it works on a copy of the model that has this state as its saved one.
void Runner::plan_from_state(const c10::IValue& state, const Stack& inputs) {
  if (!keeps_state()) {
    plan_from(adapted_.placed.program, *adapted_.general, {inputs, std::nullopt});
    return;
  }
  const Program placed{adapted_.placed.program.graph, state.toModule()};
  Interpreter general(placed, device(), adapted_.general->effects());
  plan_from(placed, general, {inputs, std::nullopt});
}

void Runner::make_plan(const Call& example) {
  if (!may_plan()) return;
  own_signature_ = plan_from(adapted_.placed.program, *adapted_.general, example);
  reset_state();
}

// Returns the signature that the plan is for.
std::string Runner::plan_from(const Program& placed, Executable& general, const Call& example) {
  const Stack cast = adapted_.cast_inputs(example.inputs);
  general.reset_state();
  std::string signature = signature_of(cast, general.state());
  // Where the CPU's outputs depend on its random numbers, or there are none, the general graph's stand in.
  const Leaves wanted = example.reference && !example.reference->drew_random_numbers
                            ? example.reference->outputs
                            : general.run(cast, settings_.seed);

  progress_->enter(Stage::Plan);
  PlanChoice choice = choose_plan(
      *engine_, {placed, general, cast, wanted, criteria(), *adapted_.weights, was_cast_to_half(adapted_)}, settings_);
  progress_->enter(stage_of_work_on(device()));
  if (choice.plan) {
    plans_.insert_or_assign(signature, PlanInUse{std::move(*choice.plan), uses_.size()});
    uses_.push_back({join(texts_of(tensors_in(cast), describe_tensor))});
  }
  plan_info_ = std::move(choice.info);
  return signature;
}

void Runner::drop_plans() {
  plans_.clear();
  settings_.level = Optimization::Off;
}

void Runner::reject_plan(const std::string& reason) {
  drop_plans();
  uses_.clear();
  if (!plan_info_) return;
  for (Candidate& candidate : plan_info_->candidates) {
    if (candidate.steps == plan_info_->steps) candidate.dropped = reason;
  }
  PlanInfo without;
  without.candidates = plan_info_->candidates;
  without.seconds = plan_info_->seconds;
  plan_info_ = without;
}

Executable& Runner::executable_in_use() const {
  const auto found = plans_.find(own_signature_);
  return found == plans_.end() ? *adapted_.general : *found->second.plan.executable;
}

const Program& Runner::program_in_use() const {
  const auto found = plans_.find(own_signature_);
  return found == plans_.end() ? adapted_.placed.program : found->second.plan.program;
}

TimedCall Runner::timed_call() const {
  TimedCall timed = steady_call(executable_in_use(), adapted_.inputs);
  timed.take_turn = [this] { progress_->enter(stage_of_work_on(device())); };
  return timed;
}

// A call on a foreign device starts and ends on the host, so its time has them already.
double Runner::time_transfers() const {
  return as_foreign(device()) != nullptr ? 0 : mpsrun::time_transfers(executable_in_use(), adapted_.inputs);
}

std::vector<CallPart> Runner::call_parts() const {
  Executable& executable = executable_in_use();
  executable.run(adapted_.inputs, settings_.seed);
  return executable.parts_of_last_call();
}

}  // namespace mpsrun
