#include "commands/batch/item_runner.h"

#include "base/clock.h"
#include "base/text.h"
#include "base/wording.h"
#include "commands/batch/joining.h"
#include "commands/first_steps.h"
#include "graph/adapt/support/static_check.h"
#include "graph/runtime/exceptions.h"
#include "graph/runtime/foreign_device.h"

namespace mpsrun {
namespace {

void keeping_error(BoundItem& item, const Device& device, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    item.error = error;
  } catch (const std::exception& error) {
    item.error = device_failure(error, device);
  }
}

}  // namespace

ItemRunner::ItemRunner(LoadedModel& model, CpuReference& reference, const Program& frozen, const Device& device,
                       const Job& job, Context& context)
    : model_(model),
      job_(job),
      device_(device),
      context_(context),
      stateful_(effects_of(frozen).keeps_state),
      carries_state_(stateful_ && job.batch.carry_state),
      checker_(model, reference, job, stateful_ && !carries_state_, context),
      session_(model, frozen, device, session_options(job), context) {
  if (stateful_ && !carries_state_) {
    context.report.findings.push_back({.kind = FindingKind::StateReset,
                                       .message = "the model keeps state, which is reset for each item",
                                       .hint = "--carry-state keeps it from one item to the next."});
  }
}

void ItemRunner::report_findings() {
  context_.add_new(session_.take_findings());
  if (std::optional<PlanInfo> info = session_.take_plan_info()) {
    context_.report.optimization = std::move(info);
    context_.enter(Stage::Items);
  }
}

Leaves ItemRunner::run_on_device(BoundItem& item, Route route) {
  if (item.sent.suspect) context_.send({Stage::Device});
  if (item.padded) session_.declare(item.arguments.values);
  State own;
  std::vector<Leaves> results =
      session_.call(pieces_of(item, job_.batch.chunk), item.seed, carries_state_ ? state_ : own, route);
  item.paths = session_.paths_of_last_call();
  report_findings();
  return job_.batch.chunk ? stack_outputs(results) : std::move(results.front());
}

bool ItemRunner::prepare_for(const BoundItem& item) {
  try {
    if (session_.is_adapted_for(item.arguments.values)) return true;
    checker_.run_on_cpu(item);
    session_.adapt_for(item.arguments.values);
    return true;
  } catch (const std::exception&) {
    return false;  // The item meets the same when it runs alone.
  }
}

std::optional<Problem> ItemRunner::objection_to_group(const BoundItem& item, size_t count) const {
  if (!model_.is_exported()) return std::nullopt;
  return model_.source().objection_to(joined_shapes(item, static_cast<int64_t>(count)));
}

Proof ItemRunner::prove(GroupCall call) {
  if (const auto objection = model_.source().objection_to(call.grouped)) throw Obstacle(nullptr, objection->message);
  const AdaptedModel& adapted = session_.runner().adapted();
  call.alone = adapted.cast_inputs(call.alone);
  const Stack joined = std::exchange(call.grouped, adapted.cast_inputs(call.grouped));
  const Rerun general = session_.lend_general_graph();
  Proof proof = prove_independence(general.program, device_, general.effects, call);
  session_.wait(state_);
  if (!session_.is_adapted_for(joined)) throw Obstacle(nullptr, "a group needs another fallback than an item");
  const bool ran_on_the_device = device_.is_cpu() || device_.needs_placement();
  if (!ran_on_the_device) proof.grouped = run_joined(joined, false);
  if (!std::exchange(has_seen_outputs_, true)) require_known_outputs(job_.comparison, proof.alone);
  return proof;
}

Leaves ItemRunner::run_joined(const Stack& inputs, bool is_padded) {
  TORCH_CHECK(session_.is_adapted_for(inputs), "a group needs another fallback than an item");
  if (is_padded) session_.declare(inputs);
  Leaves outputs = session_.call_as_adapted(inputs, job_.seed);
  report_findings();
  return outputs;
}

// Before the device is blamed for outputs that came from a plan, a group or padding, the item runs without them.
// Returns false if it differed at first.
bool ItemRunner::check(BoundItem& item, const Reference& reference, const DeviceCall& made,
                       std::optional<double> started) {
  const auto run_plainly = [&] {
    item.set_outputs(run_on_device(item, Route::GeneralGraph));
    const Runner& runner = session_.runner();
    return JudgedCall{item.outputs, checker_.judge(item, reference, runner, checker_.last_call(item, runner), {})};
  };
  const JudgedCall first{item.outputs, checker_.judge(item, reference, session_.runner(), made, started)};
  JudgedCall settled = session_.settle(first, run_plainly, made.is_group);
  const bool was_right = !settled.blames_shortcut && !settled.verdict.differs();
  if (settled.verdict.differs() && item.padded) {
    item.remove_padding();
    settled = run_plainly();
    if (!settled.verdict.differs()) give_up_padding();
  }
  checker_.conclude(item, settled.verdict);
  return was_right;
}

void ItemRunner::give_up_padding() {
  has_given_up_padding_ = true;
  context_.add_new({{.kind = FindingKind::NotPadded,
                     .severity = Severity::Warning,
                     .message = "texts are no longer padded, since one matched the CPU only without padding",
                     .hint = "Not every earlier item was checked. --check-every 1 checks each."}});
}

void ItemRunner::run(BoundItem& item) {
  if (item.error) return;
  if (has_given_up_padding_ || item.sent.suspect) item.remove_padding();
  run_as_bound(item);
  // Padding may take a text past the longest that the model takes.
  if (!item.error || !item.padded) return;
  item.remove_padding();
  item.error.reset();
  run_as_bound(item);
}

void ItemRunner::run_as_bound(BoundItem& item) {
  // A suspect is to be blamed only for what it does by itself.
  const Route route = item.sent.suspect ? Route::GeneralGraph : Route::Fastest;
  keeping_error(item, device_, [&] {
    if (carries_state_) {
      run_from_carried_state(item, route);
    } else {
      run_from_saved_state(item, route);
    }
  });
  if (!item.outputs.empty() && !std::exchange(has_seen_outputs_, true))
    require_known_outputs(job_.comparison, item.outputs);
}

void ItemRunner::run_from_saved_state(BoundItem& item, Route route) {
  CheckSchedule& schedule = checker_.schedule();
  std::optional<Reference> reference;
  const int64_t adaptations = session_.adaptations();
  if (schedule.is_turn_of(item) || adaptations == 0) reference = checker_.run_on_cpu(item);
  try {
    item.set_outputs(run_on_device(item, route));
  } catch (const std::exception&) {
    if (!reference) checker_.run_on_cpu(item);
    throw;
  }
  if (!reference && session_.adaptations() != adaptations) reference = checker_.run_on_cpu(item);
  std::optional<double> started;
  if (!reference) {
    const CallShape shape(pieces_of(item, job_.batch.chunk).front(), session_.runner().last_call_had_plan());
    if (!schedule.is_in_doubt(item) && !schedule.has_time_for_new(shape)) return;
    started = now_seconds();
    reference = checker_.run_on_cpu(item);
  }
  check(item, *reference, checker_.last_call(item, session_.runner()), started);
}

bool ItemRunner::check_group(std::span<BoundItem> items, const Stack& joined, const Sharing& sharing) {
  CheckSchedule& schedule = checker_.schedule();
  const DeviceCall group{
      session_.runner().rerun_on_device(joined, job_.seed), {joined, session_.runner().last_call_had_plan()}, true};
  bool group_is_right = true;
  const auto check_item = [&](size_t index, bool has_turn) {
    BoundItem& item = items[index];
    if (item.checked || item.error || !group_is_right) return;
    DeviceCall own = group;
    own.rerun.join = [&, padded = item.padded](std::vector<Leaves> all) {
      Leaves outputs = sharing.split(all.front(), std::ssize(items)).at(index);
      return padded ? padded->trim(outputs) : outputs;
    };
    const std::optional<double> started = has_turn ? std::nullopt : std::optional(now_seconds());
    keeping_error(item, device_, [&] { group_is_right = check(item, checker_.run_on_cpu(item), own, started); });
  };
  for (size_t i = 0; i < items.size(); ++i) {
    const bool has_turn = schedule.is_turn_of(items[i]);
    if (has_turn || schedule.is_in_doubt(items[i])) check_item(i, has_turn);
  }
  // The proof has compared the first item with itself alone.
  if (schedule.has_time_for_new(group.shape)) check_item(items.size() - 1, false);
  for (size_t i = 0; i < items.size() && schedule.has_differed(); ++i) check_item(i, true);
  return group_is_right;
}

void ItemRunner::finish() {
  report_plans(session_.plan_uses(), context_.report);
  if (const size_t count = checker_.schedule().unchecked_shapes(); count > 0) {
    context_.add_new(
        {{.kind = FindingKind::ShapesUnchecked,
          .message = concat("there was no time to check ", count_of(count, "shape"), " of call against the CPU"),
          .hint = "--check-every 1 checks each item."}});
  }
}

}  // namespace mpsrun
