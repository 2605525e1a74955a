#include "session/runner.h"

#include <c10/util/ScopeExit.h>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "data/tensor/foreign_elements.h"
#include "device/transfer.h"
#include "engine/libtorch/engine.h"
#include "engine/mlx/plans.h"
#include "graph/runtime/exceptions.h"
#include "measure/timing/steady.h"
#include "session/plan_steps.h"
#include "session/verdict.h"

namespace mpsrun {
namespace {

// A plan is dropped if it refuses more than one call in five, for long.
constexpr int64_t cost_of_refusal = 4;
constexpr int64_t largest_debt = 100;

bool was_cast_to_half(const AdaptedModel& adapted) {
  return std::ranges::count(adapted.casts, at::kHalf, &DtypeCast::to) > 0 &&
         precision_of(adapted.frozen, {}, cpu_device()).name != "float16";
}

}  // namespace

Runner::Runner(AdaptedModel adapted, TuningOptions settings, const Progress& progress)
    : adapted_(std::move(adapted)),
      settings_(std::move(settings)),
      progress_(&progress),
      engine_(open_mlx_engine(*adapted_.general)),
      example_(adapted_.inputs) {
  if (!engine_) engine_ = open_libtorch_engine(device(), settings_.portable);
}

bool Runner::may_plan() const {
  return settings_.level != Optimization::Off && allows_plan(settings_.steps) &&
         !adapted_.general->effects().calls_autograd;
}

std::string Runner::signature_of(const Stack& cast, const c10::IValue& state) const {
  std::string signature = call_signature(cast);
  if (!effects().keeps_state && !effects().changes_inputs) return signature;
  std::vector<at::Tensor> tensors = tensors_in(cast);
  for (const at::Tensor& tensor : tensors_in(state)) {
    if (device().needs_placement()) signature += tensor.is_cpu() ? 'h' : 'd';
    tensors.push_back(tensor);
  }
  // Pure updates hold only for tensors that share no memory.
  return concat(signature, call_signature({state}), sharing_signature(tensors), are_apart(without_repeats(tensors)));
}

const Criteria& Runner::criteria() const {
  return criteria_ ? *criteria_ : criteria_.emplace(criteria_for(adapted_, settings_.comparison, device()));
}

bool Runner::has_plan_for(const Stack& inputs, const State& state) const {
  return has_plans() && plans_.contains(signature_of(adapted_.cast_inputs(inputs), state.module));
}

Rerun Runner::lend_general_graph() {
  last_plan_.reset();
  return rerun_on_device({}, 0);
}

Rerun Runner::rerun_on_device(const Stack& inputs, uint64_t seed) const {
  Program program = last_plan_.value_or(adapted_.placed.program);
  program.self = adapted_.placed.program.self;
  // A model that is not frozen has its weights there, and they are on the device already.
  if (!effects().keeps_state && device().needs_placement()) program.self = adapted_.general->saved_state().toModule();
  return {program, &device(), effects(), std::vector<Stack>(1, adapted_.cast_inputs(inputs)), seed};
}

Rerun Runner::rerun_on_cpu(const Stack& inputs, uint64_t seed) const {
  return {adapted_.frozen, &cpu_device(), effects(), std::vector<Stack>(1, inputs), seed};
}

State Runner::saved_state() const {
  if (!effects().keeps_state) return {};
  Executable& general = *adapted_.general;
  general.reset_state();
  State state{general.state()};
  general.set_state({});
  return state;
}

State Runner::uploaded_state(const c10::IValue& on_host) const { return {copy_to(device(), {on_host}).front()}; }

void Runner::keep_writes_before_failure(const std::vector<Stack>& pieces, uint64_t seed, State& state) const {
  const c10::IValue on_host = copy_to_host(state.module);
  Interpreter on_cpu({adapted_.program.graph, on_host.toModule()}, cpu_device(), effects());
  on_cpu.set_state(on_host);
  try {
    for (const Stack& piece : pieces) {
      cpu_device().seed(seed++);
      on_cpu.call(on_cpu.upload(adapted_.cast_inputs(piece)));
    }
  } catch (const std::exception&) {
    state = uploaded_state(on_cpu.state());
  }
}

void Runner::call_on(Executable& executable, const CallRequest& request, State& state, const Finish& finish) {
  last_plan_.reset();
  last_paths_.clear();
  const PathRecorder recorder(last_paths_);
  Stack uploaded = request.is_uploaded ? executable.accept(request.inputs) : executable.upload(request.inputs);
  if (effects().keeps_state) executable.set_state(state.module);
  const auto hand_back = c10::make_scope_exit([&] {
    if (!effects().keeps_state) return;
    state.module = executable.state();
    state.is_lost |= executable.has_incomplete_state();
    executable.set_state({});
  });
  device().seed(request.seed);
  const c10::IValue result = executable.call(std::move(uploaded));
  try {
    finish(result);
  } catch (const std::exception&) {
    state.is_lost = effects().keeps_state;
    throw;
  }
}

// Returns false if the general graph is to make the call.
bool Runner::call_plan(const std::string& signature, const CallRequest& request, State& state, const Finish& finish) {
  auto& [plan, use, debt] = plans_.at(signature);
  const bool writes_callers_inputs = request.is_uploaded && effects().changes_inputs;
  if (writes_callers_inputs && plan.refusal_leaves_trace()) return false;
  const bool needs_copy = plan.refusal_leaves_trace() && effects().keeps_state;
  const c10::IValue before = needs_copy ? copy_to_host(state.module) : with_same_tensors(state.module);
  try {
    call_on(*plan.executable, request, state, finish);
    debt = std::max<int64_t>(debt - 1, 0);
    ++uses_[use].served;
    last_plan_ = plan.program;
    return true;
  } catch (const std::exception& error) {
    const bool leaves_trace = (effects().keeps_state || writes_callers_inputs) && !plan.is_repeatable &&
                              dynamic_cast<const OutsideGuards*>(&error) == nullptr;
    // In the model's own order, some of the stores would have come before the failure.
    if (leaves_trace && plan.defers_stores) state.is_lost = effects().keeps_state;
    if (leaves_trace || state.is_lost) throw;
    state = needs_copy ? uploaded_state(before) : State{before};
    progress_->log("the general graph takes a call, since " + explain_exception(error).message);
    ++uses_[use].refused;
    debt += cost_of_refusal;
    if (debt > largest_debt) plans_.erase(signature);
    return false;
  }
}

void Runner::call(const CallRequest& request, State& state, PlanSchedule& schedule, const Finish& finish) {
  if (state.is_lost)
    throw Error(ExitCode::FailsOnDevice, "an earlier call failed, and left the model's state incomplete");
  if (state.is_saved()) state = saved_state();
  CallRequest cast = request;
  cast.inputs = adapted_.cast_inputs(request.inputs);
  std::optional<Stack> to_plan_for;  // The state and the inputs, on the CPU.
  if (may_plan() && request.route == Route::Fastest) {
    const std::string signature = signature_of(cast.inputs, state.module);
    schedule.note_call();
    if (plans_.contains(signature)) {
      if (call_plan(signature, cast, state, finish)) return;
    } else if (schedule.is_due(signature, call_signature(request.inputs))) {
      Stack both = request.inputs;
      both.push_back(state.module);
      to_plan_for = copy_to_host(both);
    }
  }
  call_on(*adapted_.general, cast, state, finish);
  // Only now, so that a bad input is not taken for a bad plan.
  if (to_plan_for) plan_from_state(to_plan_for->back(), {to_plan_for->begin(), to_plan_for->end() - 1});
}

// Planning makes calls of its own, so it works on a copy of the model that has this state as its saved one.
void Runner::plan_from_state(const c10::IValue& state, const Stack& inputs) {
  if (!effects().keeps_state) {
    plan_from(adapted_.placed.program, *adapted_.general, {inputs, std::nullopt});
    return;
  }
  const Program placed{adapted_.placed.program.graph, state.toModule()};
  Interpreter general(placed, device(), effects());
  plan_from(placed, general, {inputs, std::nullopt});
}

void Runner::make_plan(const Call& example) {
  example_ = adapted_.cast_inputs(example.inputs);
  if (may_plan()) example_signature_ = plan_from(adapted_.placed.program, *adapted_.general, example);
}

// Returns the signature that the plan is for.
std::string Runner::plan_from(const Program& placed, Executable& general, const Call& example) {
  const Stack cast = adapted_.cast_inputs(example.inputs);
  general.reset_state();
  std::string signature = signature_of(cast, effects().keeps_state ? general.state() : c10::IValue());
  // Where the CPU's outputs depend on its random numbers, or there are none, the general graph's stand in.
  const Leaves wanted = example.reference && !example.reference->drew_random_numbers
                            ? example.reference->outputs
                            : general.run(cast, settings_.seed);
  progress_->enter(Stage::Plan);
  if (uses_.empty()) adapted_.general->release_compiled();
  const PlanTarget target{placed, general, cast, wanted, criteria(), *adapted_.weights, was_cast_to_half(adapted_)};
  PlanChoice choice = choose_plan(*engine_, target, settings_);
  progress_->enter(stage_of_work_on(device()));
  // Between calls, only the caller holds a state. Without one, all share the general graph's attributes.
  if (effects().keeps_state) general.set_state({});
  if (choice.plan) {
    choice.plan->executable->set_state(general.state());
    plans_.insert_or_assign(signature, PlanInUse{std::move(*choice.plan), uses_.size()});
    uses_.push_back({join(texts_of(tensors_in(cast), describe_tensor))});
  }
  plan_info_ = std::move(choice.info);
  return signature;
}

std::optional<Plan> Runner::plan_for_loop(const Stack& uploaded) const {
  if (!may_plan()) return std::nullopt;
  const Stack inputs = map_tensors(uploaded, [](const at::Tensor& tensor) {
    if (foreign_elements_of(tensor) == nullptr) return tensor;
    return tensor.is_floating_point() ? blank_like(tensor) : on_cpu(tensor);
  });
  const Specialized specialized = specialize(adapted_.placed.program, effects(), device(), inputs, DryRun::Sketched);
  PlanSteps usual = engine_->default_steps(specialized.program);
  // Their kernels need guards, and hold the weights a second time.
  usual.vendor_kernels = false;
  PlanSteps steps = with_choice(usual, settings_.steps);
  steps.has_wider_reference = was_cast_to_half(adapted_);
  steps.is_step_of_loop = true;
  // A loop hands its tensors straight to the plan, and a recording would read its own.
  steps.replay = false;
  Plan plan = engine_->compile(draft_plan(specialized, steps, *adapted_.weights), steps, inputs);
  adapted_.weights->release_unused();
  return plan;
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
  const auto found = plans_.find(example_signature_);
  return found == plans_.end() ? *adapted_.general : *found->second.plan.executable;
}

const Program& Runner::program_in_use() const {
  const auto found = plans_.find(example_signature_);
  return found == plans_.end() ? adapted_.placed.program : found->second.plan.program;
}

TimedCall Runner::timed_call() const {
  TimedCall timed = steady_call(executable_in_use(), example_);
  timed.take_turn = [this] { progress_->enter(stage_of_work_on(device())); };
  return timed;
}

double Runner::time_transfers() const { return mpsrun::time_transfers(executable_in_use(), example_); }

std::vector<CallPart> Runner::call_parts() const {
  Executable& executable = executable_in_use();
  if (!executable.traffic_of_last_call()) return {};
  executable.reset_state();
  device().seed(settings_.seed);
  executable.call(executable.upload(example_));
  // A region that updates a cache does not wait for its work.
  const double waiting_ms = time_once([&] { executable.synchronize(); });
  std::vector<CallPart> parts = executable.parts_of_last_call();
  if (!parts.empty()) parts.back().ms += waiting_ms;
  return parts;
}

}  // namespace mpsrun
