#include "commands/compare/side.h"

namespace mpsrun {

ComparedSide::ComparedSide(const Job& job, Context& context)
    : job_(job),
      context_(context),
      device_(open_reported_device(job.device, job, context)),
      model_(load_model(job, context)),
      frozen_(freeze_reported(model_, std::nullopt, *device_, job, context).program) {}

Call ComparedSide::bind(const Item& item) {
  if (item.is_whole_call) return bind_and_run_reference(model_, input_options(job_), true, context_);
  BoundItem bound = binder().bind(item);
  if (bound.error) throw Error(*bound.error);
  return {std::move(bound.arguments.values), std::nullopt, bound.arguments.prepared};
}

Leaves ComparedSide::call_runner(const Stack& inputs) {
  runner_->reset_state();
  Leaves outputs = runner_->call(inputs, job_.seed);
  for (const Finding& finding : *runner_->adapted().later_fallbacks) add_once(context_.report.findings, finding);
  return outputs;
}

Leaves ComparedSide::call(const Stack& inputs) {
  if (runner_ && runner_->adapted().suits(inputs)) {
    try {
      return call_runner(inputs);
    } catch (const std::exception& error) {
      context_.log(error.what());  // These values may need a fallback. If not, adapting says what is wrong.
    }
  }
  runner_ = std::make_shared<Runner>(adapt(model_, frozen_, inputs, *device_, adapt_options(job_), context_),
                                     tuning_options(job_), context_);
  for (const Finding& finding : runner_->adapted().findings) add_once(context_.report.findings, finding);
  runner_->plan_frequent_calls();
  if (!first_runner_) {
    // This call is the one that is timed, so its outputs must be the plan's.
    first_runner_ = runner_;
    runner_->make_plan({inputs, std::nullopt});
  }
  context_.enter(Stage::Items);
  return call_runner(inputs);
}

Leaves ComparedSide::run(const Stack& inputs) {
  model_.require_accepted(inputs);
  Leaves outputs = about(job_.model, [&] { return call(inputs); });
  std::erase_if(outputs, [&](const Leaf& leaf) {
    return std::ranges::any_of(job_.comparison.ignored_outputs,
                               [&](const std::string& name) { return names_output(name, leaf.name); });
  });
  return outputs;
}

std::optional<TimedCall> ComparedSide::timed_call() {
  if (!first_runner_ || !device_->is_timed()) return std::nullopt;
  return first_runner_->timed_call();
}

std::vector<PlanUse> ComparedSide::plan_uses() const {
  return first_runner_ ? first_runner_->plan_uses() : std::vector<PlanUse>();
}

ComparedModel ComparedSide::describe() const {
  return {.path = job_.model,
          .device = device_->type(),
          .engine = device_->engine().name,
          .file_bytes = static_cast<int64_t>(std::filesystem::file_size(model_.file().path()))};
}

}  // namespace mpsrun
