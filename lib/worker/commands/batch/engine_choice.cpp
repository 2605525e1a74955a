#include "commands/batch/engine_choice.h"

#include "commands/batch/joining.h"
#include "commands/options.h"
#include "commands/race.h"
#include "graph/runtime/exceptions.h"
#include "protocol/pinned_progress.h"

namespace mpsrun {
namespace {

// The whole group if the model takes it, since the faster engine changes with the batch size. No item gets its outputs.
Call typical_call(std::span<const BoundItem> group, LoadedModel& model, const Job& job, const Progress& progress) {
  const auto call_with = [&](const Stack& inputs) {
    model.require_accepted(inputs);
    return Call{inputs, CpuReference(model).run(inputs, job.seed)};
  };
  for (const Joining joining : {Joining::Concatenate, Joining::NewDimension}) {
    try {
      if (group.size() > 1) return call_with(join_inputs(group, joining));
    } catch (const std::exception& error) {
      progress.log("the race does not take a group: " + explain_exception(error).message);
    }
  }
  return call_with(pieces_of(group.front(), job.batch.chunk).front());
}

}  // namespace

SharedDevice faster_engine_for(std::span<const BoundItem> group, const SharedDevice& device, LoadedModel& model,
                               const Program& frozen, const Job& job, Context& context) {
  // A crash then costs only the plans.
  const PinnedProgress planning(context, Stage::Plan);
  context.enter(Stage::Plan);
  SharedDevice rival = open_rival(job, device);
  if (!rival) return device;
  SessionOptions options = session_options(job);
  options.serves_items = false;
  options.plans.level = Optimization::Auto;
  try {
    const Call call = typical_call(group, model, job, planning);
    const CheckedRun holder =
        with_plan(run_and_compare(model, frozen, call, *device, options, planning), call, job.seed, planning);
    const Race result = race(holder, *rival, model, call, options, planning);
    if (!result.rival.median_ms) {
      context.add({engine_changed({result.rival.dropped}, Severity::Note)});
      return device;
    }
    const SharedDevice& winner = result.winner ? rival : device;
    context.add({engine_chosen(winner->engine().name, result.holder_ms, *result.rival.median_ms, "the first call")});
    return winner;
  } catch (const std::exception& error) {
    context.log("there was no race: " + explain_exception(error).message);  // The items meet the same.
    return device;
  }
}

}  // namespace mpsrun
