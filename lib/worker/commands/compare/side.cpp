#include "commands/compare/side.h"

#include "commands/compare/accuracy.h"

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
               session_options(job_), context) {
  const bool has_tokens = model_.file().facts().extra_files.contains("labels.json") ||
                          model_.file().facts().extra_files.contains("labels.txt");
  if (has_tokens && stated_task(model_, job_.answer.task).task == Task::Transcribe)
    transcriber_.emplace(model_, AnswerRequest{"", std::nullopt, job_.answer, {}}, context);
}

Call ComparedSide::bind(const Item& item) {
  if (item.is_whole_call) return bind_and_run_reference(model_, input_options(job_), true, context_);
  BoundItem bound = binder().bind(item);
  if (bound.error) throw Error(*bound.error);
  return {std::move(bound.arguments.values), std::nullopt, bound.arguments.prepared};
}

Leaves ComparedSide::call(const Stack& inputs) {
  model_.require_accepted(inputs);
  Leaves outputs = about(job_.model, [&] {
    // The first call is the one that is timed, so its outputs must be the plan's.
    if (!has_run_) session_.plan_for({inputs, std::nullopt});
    has_run_ = true;
    return session_.call(inputs, job_.seed);
  });
  session_.take_plan_info();
  context_.add_new(session_.take_findings());
  return outputs;
}

Leaves ComparedSide::run(const Stack& inputs) { return without_ignored(call(inputs)); }

ComparedSide::Whole ComparedSide::run_whole(const Call& whole, bool keeps_scores) {
  Leaves outputs = call(whole.inputs);
  if (whole.prepared.calls)
    outputs = whole.prepared.calls->run_rest(whole.inputs, outputs, [&](const Stack& inputs) { return call(inputs); });
  const std::optional<LongRecording>& recording = whole.prepared.long_recording;
  if (!transcriber_ && recording)
    throw Error(ExitCode::BadInput, job_.model + " carries no tokens, which a long recording needs");
  if (!transcriber_ || !whole.prepared.has_recording) return {without_ignored(outputs)};
  if (!recording)
    return {without_ignored(outputs), transcriber_->answer(outputs, whole.prepared).answer.value_or(TaskAnswer()).text};
  const auto call_window = [&](const at::Tensor& samples) {
    Stack inputs = whole.inputs;
    inputs.front() = samples;
    return call(inputs);
  };
  const WindowedAnswer joined = transcriber_->answer_in_windows(
      {*recording, whole.inputs.front().toTensor(), outputs, call_window, keeps_scores});
  return {without_ignored(joined.outputs), joined.answer.text};
}

Leaves ComparedSide::without_ignored(Leaves outputs) const {
  std::erase_if(outputs, [&](const Leaf& leaf) {
    return std::ranges::any_of(job_.comparison.ignored_outputs,
                               [&](const std::string& name) { return names_output(name, leaf.name); });
  });
  return outputs;
}

const Answerer& ComparedSide::ranker() {
  return ranker_ ? *ranker_
                 : ranker_.emplace(model_, AnswerRequest{job_.labels, INT32_MAX, job_.answer, job_.text}, context_);
}

Leaves ComparedSide::judged(const Leaves& outputs, const Prepared& inputs) {
  if (job_.text.classes.empty()) return outputs;
  return about(job_.model, [&] { return ranker().scores_of_classes(outputs, inputs); });
}

bool ComparedSide::has_right_label(const Leaves& outputs, const Prepared& inputs, const std::string& label) {
  return about(job_.model, [&] { return mpsrun::has_right_label(ranker().answer(outputs, inputs), outputs, label); });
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
