#include "generation/loop_program.h"

#include "graph/runtime/exceptions.h"

namespace mpsrun {
namespace {

SessionOptions for_generation(SessionOptions options) {
  options.adapt.generates = true;
  options.serves_items = false;
  return options;
}

}  // namespace

LoopProgram::LoopProgram(const LoadedModel& model, const Program& frozen, const Device& device, SessionOptions options,
                         const Progress& progress)
    : session_(model, frozen, device, for_generation(std::move(options)), progress), progress_(progress) {}

void LoopProgram::adapt_for(const Stack& inputs) {
  if (session_.adaptations() > 0 && session_.is_adapted_for(inputs)) return;
  plans_.clear();
  session_.adapt_for(inputs);
  session_.take_first_call();
}

std::optional<Plan> LoopProgram::try_plan(const Stack& uploaded) {
  try {
    return runner().plan_for_loop(uploaded);
  } catch (const std::exception& error) {
    if (is_out_of_memory(error)) throw;
    add_once(findings_, {FindingKind::PlanAbandoned, Severity::Warning,
                         "the model runs without a plan, after: " + explain_exception(error).message});
    return std::nullopt;
  }
}

c10::IValue LoopProgram::call(const Key& key, Stack uploaded) {
  const bool is_first = !has_made(key);
  if (is_first) {
    plans_[key] = try_plan(uploaded);
    progress_.log("making its first call");
  }
  const std::optional<Plan>& plan = plans_.at(key);
  runs_plans_ = runs_plans_ || plan;
  c10::IValue result = (plan ? *plan->executable : *adapted().general).call(std::move(uploaded));
  if (is_first) wait();
  return result;
}

void LoopProgram::wait() {
  State none;
  session_.wait(none);
}

Rerun LoopProgram::rerun_of(const Key& key, const Stack& inputs, Route route) const {
  Rerun rerun = runner().rerun_on_device(inputs, 0);
  if (const std::optional<Plan> plan = route == Route::Fastest ? plan_of(key) : std::nullopt)
    rerun.program.graph = plan->program.graph;
  return rerun;
}

Findings LoopProgram::take_findings() {
  Findings findings = session_.take_findings();
  add_new(findings, std::exchange(findings_, {}));
  return findings;
}

}  // namespace mpsrun
