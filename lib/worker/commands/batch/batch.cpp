#include "commands/batch/engine_choice.h"
#include "commands/batch/item_threads.h"
#include "commands/batch/joining.h"
#include "commands/batch/later_calls.h"
#include "commands/batch/memory_watch.h"
#include "commands/batch/waiting_items.h"
#include "commands/commands.h"
#include "commands/first_steps.h"
#include "commands/generate/commands.h"
#include "commands/quantize/output_cost.h"
#include "commands/quantize/savings.h"
#include "commands/race.h"

namespace mpsrun {
namespace {

// A transcriber from `export` keeps no state, so plain pieces could only spoil its text.
Job with_chunks_as_windows(Job job, const LoadedModel& model) {
  if (model.is_from_export() && stated_task(model, job.answer.task).task == Task::Transcribe && !job.batch.carry_state)
    job.batch.window = std::exchange(job.batch.chunk, std::nullopt);
  return job;
}

void require_one_call_a_text(const LoadedModel& model, const Job& job) {
  const std::optional<Task> task = stated_task(model, job.answer.task).task;
  if (task == Task::Entities || task == Task::Question || !job.text.classes.empty())
    throw Error(ExitCode::BadInput, "--chunk and --carry-state are not for entities, questions or --classes",
                "A long text goes to the model in windows, whose length --max-tokens sets.");
}

// Until `group` has an item that could be bound, or is empty at the end.
void answer_leading_bad_items(std::vector<BoundItem>& group, WaitingItems& waiting, ItemThreads& threads, size_t size) {
  const auto is_bad = [](const BoundItem& item) { return item.error.has_value(); };
  for (; !group.empty() && std::ranges::all_of(group, is_bad); group = waiting.take_group(size)) {
    for (BoundItem& item : group) threads.answer(std::move(item));
  }
}

}  // namespace

// One item is decoded by ItemBinder, run by ItemRunner or in a group by GroupRunner, and made a line by ResultEncoder.
// The first and the last of those run on ItemThreads. The supervisor's half is in lib/supervisor/batch.
void batch_model(const Job& job, Context& context) {
  Report& report = context.report;
  if (job.batch.size > 1 && (job.batch.carry_state || job.batch.chunk))
    throw Error(ExitCode::BadInput,
                "--carry-state and --chunk run one call after another, so they take no --batch-size");
  SharedDevice device = open_reported_device(job.device, job, context);
  LoadedModel model = load_model(job, context);
  if (generates_text(model, job.answer.task)) {
    batch_generation(job, device, model, context);
    return;
  }
  const Job fitted = with_chunks_as_windows(job, model);
  context.enter(Stage::Inputs);
  ItemBinder binder(model, fitted, *device);
  if (fitted.batch.chunk || fitted.batch.carry_state) require_one_call_a_text(model, fitted);
  CpuReference reference(model);
  if (!fitted.batch.carry_state && !fitted.batch.chunk) context.add(binder.try_padding(model, reference));
  const ResultEncoder encoder(model, fitted, context);
  context.add(encoder.findings());
  const Program frozen = freeze_reported(model, std::nullopt, *device, fitted, context).program;
  require_room_in_advance(model, frozen, *device, job.dtype, context);
  const auto cost = has_cost_to_report(context) ? std::make_unique<OutputCost>(model, job, context) : nullptr;
  context.enter(Stage::Items);

  ItemThreads threads(binder, encoder, fitted.batch.size, context);
  WaitingItems waiting([&] { return threads.next(); });
  std::vector<BoundItem> group = waiting.take_group(fitted.batch.size);
  if (races_engines(job, *device)) {
    answer_leading_bad_items(group, waiting, threads, fitted.batch.size);
    if (!group.empty()) device = faster_engine_for(group, device, model, frozen, fitted, context);
    report.engine = device->engine();
    context.enter(Stage::Items);
  }
  ItemRunner runner(model, reference, frozen, *device, fitted, context);
  GroupRunner groups(runner, fitted.batch.size, report.findings);
  MemoryWatch memory(*device);
  for (; !group.empty(); group = waiting.take_group(groups.size())) {
    if (!report.inputs && !group.front().error) report.inputs = group.front().arguments.info;
    groups.run(group);
    run_further_texts(group, binder, groups);
    for (BoundItem& item : group) {
      run_further_windows(item, runner, encoder, fitted.batch);
      if (cost && !item.error) cost->add(pieces_of(item, fitted.batch.chunk).front());
    }
    runner.report_findings();
    // A new worker would have to run every item again, to rebuild a carried state.
    group.front().worker_has_grown =
        !group.front().error && memory.has_grown_after(group.front().signature) && !fitted.batch.carry_state;
    for (BoundItem& item : group) threads.answer(std::move(item));
  }
  threads.finish(report.findings);
  runner.finish();
  remove_repeats(report.findings);
}

}  // namespace mpsrun
