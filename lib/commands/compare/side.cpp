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

Leaves ComparedSide::call(const Stack& inputs) {
  if (runner_ && runner_->adapted().suits(inputs)) {
    try {
      runner_->reset_state();
      Leaves outputs = runner_->call_general_graph(inputs, job_.seed);
      for (const Finding& finding : *runner_->adapted().later_fallbacks) add_once(context_.report.findings, finding);
      return outputs;
    } catch (const std::exception& error) {
      context_.log(error.what());  // These values may need a fallback. If not, adapting says what is wrong.
    }
  }
  runner_ = std::make_shared<Runner>(adapt(model_, frozen_, inputs, *device_, adapt_options(job_), context_),
                                     plan_settings(job_), context_);
  for (const Finding& finding : runner_->adapted().findings) add_once(context_.report.findings, finding);
  if (!first_runner_) std::tie(first_runner_, first_inputs_) = std::pair(runner_, inputs);
  return runner_->adapted().first_call.outputs;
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
  first_runner_->make_plan({first_inputs_, std::nullopt});
  return first_runner_->timed_call();
}

ComparedModel ComparedSide::describe() const {
  return {.path = job_.model,
          .device = device_->type(),
          .engine = device_->engine().name,
          .file_bytes = static_cast<int64_t>(std::filesystem::file_size(model_.file().path()))};
}

}  // namespace mpsrun
