#include "commands/compare/side.h"

namespace mpsrun {

OpenedSide open_side(const Job& job, Context& context) {
  SharedDevice device = with_engine_of(job, open_device_of(job.device, job, context));
  return {job, std::move(device), load_model(job, context)};
}

ComparedSide::ComparedSide(OpenedSide& side, Context& context)
    : job_(side.job),
      context_(context),
      device_(side.device),
      model_(side.model),
      session_(model_, freeze_reported(model_, std::nullopt, *device_, job_, context).program, *device_,
               session_options(job_), context) {}

Call ComparedSide::bind(const Item& item) {
  if (item.is_whole_call) return bind_and_run_reference(model_, input_options(job_), true, context_);
  BoundItem bound = binder().bind(item);
  if (bound.error) throw Error(*bound.error);
  return {std::move(bound.arguments.values), std::nullopt, bound.arguments.prepared};
}

Leaves ComparedSide::run(const Stack& inputs) {
  model_.require_accepted(inputs);
  Leaves outputs = about(job_.model, [&] {
    // The first call is the one that is timed, so its outputs must be the plan's.
    if (!has_run_) session_.plan_for({inputs, std::nullopt});
    has_run_ = true;
    return session_.call(inputs, job_.seed);
  });
  session_.take_plan_info();
  context_.add_new(session_.take_findings());
  std::erase_if(outputs, [&](const Leaf& leaf) {
    return std::ranges::any_of(job_.comparison.ignored_outputs,
                               [&](const std::string& name) { return names_output(name, leaf.name); });
  });
  return outputs;
}

std::optional<TimedCall> ComparedSide::timed_call() {
  if (!has_run_ || !device_->is_timed()) return std::nullopt;
  return session_.runner().timed_call();
}

std::vector<PlanUse> ComparedSide::plan_uses() const { return session_.plan_uses(); }

ComparedModel describe_side(const Job& job, const Device& device, const LoadedModel& model) {
  return {.path = job.model,
          .device = device.type(),
          .engine = device.engine().name,
          .file_bytes = static_cast<int64_t>(std::filesystem::file_size(model.file().path()))};
}

}  // namespace mpsrun
