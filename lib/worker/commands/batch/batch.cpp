#include "commands/batch/group_runner.h"
#include "commands/batch/item_threads.h"
#include "commands/batch/memory_watch.h"
#include "commands/batch/waiting_items.h"
#include "commands/commands.h"
#include "commands/first_steps.h"
#include "commands/generate/commands.h"

namespace mpsrun {

// One item is decoded by ItemBinder, run by ItemRunner or in a group by GroupRunner, and made a line by ResultEncoder.
// The first and the last of those run on ItemThreads. The supervisor's half is in lib/supervisor/batch.
void batch_model(const Job& job, Context& context) {
  Report& report = context.report;
  if (job.batch.size > 1 && (job.batch.carry_state || job.batch.chunk))
    throw Error(ExitCode::BadInput,
                "--carry-state and --chunk run one call after another, so they take no --batch-size");
  const SharedDevice device = open_reported_device(job.device, job, context);
  LoadedModel model = load_model(job, context);
  if (generates_text(model, job.answer.task)) {
    batch_generation(job, device, model, context);
    return;
  }
  context.enter(Stage::Inputs);
  ItemBinder binder(model, job, *device);
  CpuReference reference(model);
  if (!job.batch.carry_state && !job.batch.chunk) context.add(binder.try_padding(model, reference));
  const ResultEncoder encoder(model, job);
  ItemRunner runner(model, reference, freeze_reported(model, std::nullopt, *device, job, context).program, *device, job,
                    context);
  GroupRunner groups(runner, job.batch.size, report.findings);
  context.enter(Stage::Items);

  ItemThreads threads(binder, encoder, job.batch.size, context);
  MemoryWatch memory(*device);
  WaitingItems waiting([&] { return threads.next(); });
  while (true) {
    std::vector<BoundItem> group = waiting.take_group(groups.size());
    if (group.empty()) break;
    if (!report.inputs && !group.front().error) report.inputs = group.front().arguments.info;
    groups.run(group);
    runner.report_findings();
    // A new worker would have to run every item again, to rebuild a carried state.
    group.front().worker_has_grown =
        !group.front().error && memory.has_grown_after(group.front().signature) && !job.batch.carry_state;
    for (BoundItem& item : group) threads.answer(std::move(item));
  }
  threads.finish(report.findings);
  runner.finish();
  remove_repeats(report.findings);
}

}  // namespace mpsrun
