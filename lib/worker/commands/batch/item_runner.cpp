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

// Bounds the memory of a batch in which every item has another shape.
constexpr size_t most_signatures_remembered = 1000;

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

ItemRunner::ItemRunner(LoadedModel& model, CpuReference& reference, Program frozen, const Device& device,
                       const Job& job, Context& context)
    : model_(model),
      job_(job),
      device_(device),
      context_(context),
      frozen_(std::move(frozen)),
      stateful_(effects_of(frozen_).keeps_state),
      carries_state_(stateful_ && job.batch.carry_state),
      checker_(model, reference, job, stateful_ && !carries_state_, context),
      tuning_(tuning_options(job)),
      has_branches_(has_branches(frozen_)),
      has_silent_limit_in_branch_(has_silent_limit_in_branch(frozen_, device)) {
  if (stateful_ && !carries_state_) {
    context.report.findings.push_back({.kind = FindingKind::StateReset,
                                       .message = "the model keeps state, which is reset for each item",
                                       .hint = "--carry-state keeps it from one item to the next."});
  }
}

bool ItemRunner::is_adapted_for(const Stack& inputs) {
  const std::string signature = call_signature(inputs, false);
  if (suited_signatures_.contains(signature) && !has_silent_limit_in_branch_) return true;
  if (!runner_ || !runner_->adapted().suits(inputs)) return false;
  if (suited_signatures_.size() == most_signatures_remembered) suited_signatures_.clear();
  suited_signatures_.insert(signature);
  return true;
}

void ItemRunner::adapt_for(const Stack& inputs) {
  if (runner_ && carries_state_)
    throw Error(ExitCode::FailsOnDevice,
                "it needs another fallback than the first item, which would lose the carried state",
                "Name the operator with --cpu-op.");
  const std::string signature = call_signature(inputs);
  if (refused_signatures_.contains(signature)) throw Error(refused_signatures_.at(signature));
  const size_t fallbacks_before = runner_ ? runner_->adapted().support.constraints.on_host.size() : 0;
  const size_t casts_before = runner_ ? runner_->adapted().casts.size() : size_t{!job_.dtype.empty()};
  AdaptOptions options = adapt_options(job_);
  options.earlier_inputs = inputs_with_fallbacks_;
  context_.enter(Stage::Device);
  try {
    AdaptedModel adapted = adapt(model_, frozen_, inputs, device_, options, context_);
    if (runner_) report_plans(runner_->plan_uses(), context_.report);
    runner_ = std::make_unique<Runner>(std::move(adapted), tuning_, context_);
  } catch (const Error& error) {
    report_once(findings_of(error));
    // Where there are branches, the next item of this signature may not meet what was refused.
    if (!runner_ && !has_branches_ && refused_signatures_.size() < most_signatures_remembered)
      refused_signatures_.emplace(signature, error);
    throw;
  }
  context_.log("adapted the model for an item");
  const AdaptedModel& adapted = runner_->adapted();
  report_once(adapted.findings);
  const bool needed_more =
      adapted.support.constraints.on_host.size() > fallbacks_before || adapted.casts.size() > casts_before;
  if (needed_more) inputs_with_fallbacks_.push_back(inputs);
  runner_->reset_state();
  runner_->plan_frequent_calls();
  suited_signatures_ = {call_signature(inputs, false)};
  context_.enter(Stage::Items);
}

void ItemRunner::report_once(const Findings& findings) {
  for (const Finding& finding : findings) add_once(context_.report.findings, finding);
}

Leaves ItemRunner::call(const Stack& inputs, uint64_t seed, Route route) {
  Leaves outputs =
      route == Route::GeneralGraph ? runner_->call_general_graph(inputs, seed) : runner_->call(inputs, seed);
  report_once(*runner_->adapted().later_fallbacks);
  if (std::optional<PlanInfo> info = runner_->take_plan_info()) {
    context_.report.optimization = std::move(info);
    context_.enter(Stage::Items);
  }
  return outputs;
}

Leaves ItemRunner::run_on_device(BoundItem& item, Route route) {
  item.paths.clear();
  if (item.sent.suspect) context_.send({Stage::Device});
  std::vector<Leaves> results;
  for (const Stack& piece : pieces_of(item, job_.batch.chunk)) {
    if (!is_adapted_for(piece)) adapt_for(piece);
    if (results.empty() && !carries_state_) runner_->reset_state();
    results.push_back(call(piece, item.seed + results.size(), route));
    item.paths.insert(runner_->paths_of_last_call().begin(), runner_->paths_of_last_call().end());
  }
  return job_.batch.chunk ? stack_outputs(results) : std::move(results.front());
}

bool ItemRunner::prepare_for(const BoundItem& item) {
  try {
    if (is_adapted_for(item.arguments.values)) return true;
    checker_.run_on_cpu(item);
    adapt_for(item.arguments.values);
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
  call.alone = runner_->adapted().cast_inputs(call.alone);
  const Stack joined = std::exchange(call.grouped, runner_->adapted().cast_inputs(call.grouped));
  Proof proof = prove_independence(runner_->adapted().placed.program, runner_->lend_general_graph(), call);
  device_.synchronize();
  if (!is_adapted_for(joined)) throw Obstacle(nullptr, "a group needs another fallback than an item");
  // The proof ran on libtorch's CPU.
  if (as_foreign(device_) != nullptr) proof.grouped = run_joined(joined);
  if (!std::exchange(has_seen_outputs_, true)) require_known_outputs(job_.comparison, proof.alone);
  return proof;
}

Leaves ItemRunner::run_joined(const Stack& inputs) {
  TORCH_CHECK(is_adapted_for(inputs), "a group needs another fallback than an item");
  runner_->reset_state();
  return call(inputs, job_.seed, Route::Fastest);
}

// Before the device is blamed for outputs that came from a plan, a group or padding, the item runs without them.
// Returns false if one of those was to blame.
bool ItemRunner::check(BoundItem& item, const Reference& reference, const DeviceCall& made,
                       std::optional<double> started) {
  Verdict verdict = checker_.judge(item, reference, *runner_, made, started);
  const auto run_plainly = [&] {
    item.set_outputs(run_on_device(item, Route::GeneralGraph));
    verdict = checker_.judge(item, reference, *runner_, checker_.last_call(item, *runner_), std::nullopt);
  };
  bool differed = verdict.differs();
  if (differed && (made.is_group || runner_->has_plans())) {
    const Leaves first_outputs = item.outputs;
    run_plainly();
    // Ties can be told only in an item's own call.
    if (verdict.has(FindingKind::Tie) && agree(first_outputs, item.outputs)) differed = false;
    if (differed && !verdict.differs()) abandon_plans();
  }
  if (verdict.differs() && item.padded) {
    item.remove_padding();
    run_plainly();
    if (!verdict.differs()) give_up_padding();
  }
  checker_.conclude(item, verdict);
  return !differed;
}

void ItemRunner::give_up_padding() {
  has_given_up_padding_ = true;
  report_once({{.kind = FindingKind::NotPadded,
                .severity = Severity::Warning,
                .message = "texts are no longer padded, since one matched the CPU only without padding",
                .hint = "Not every earlier item was checked. --check-every 1 checks each."}});
}

void ItemRunner::abandon_plans() {
  if (!runner_->has_plans()) return;
  runner_->drop_plans();
  tuning_.level = Optimization::Off;
  context_.report.findings.push_back(
      {.kind = FindingKind::PlanAbandoned,
       .severity = Severity::Warning,
       .message = "the model now runs without a plan, since an item matched the CPU only without one",
       .hint = "Not every earlier item was checked. --optimize off makes no plan."});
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
  if (schedule.is_turn_of(item) || !runner_) reference = checker_.run_on_cpu(item);
  try {
    item.set_outputs(run_on_device(item, route));
  } catch (const Error&) {
    if (!reference) checker_.run_on_cpu(item);
    throw;
  } catch (const std::exception& error) {
    if (!reference) reference = checker_.run_on_cpu(item);
    if (is_out_of_memory(error)) throw;
    item.set_outputs(run_with_new_fallbacks(item));
  }
  std::optional<double> started;
  if (!reference) {
    const CallShape shape(pieces_of(item, job_.batch.chunk).front(), runner_->last_call_had_plan());
    if (!schedule.is_in_doubt(item) && !schedule.has_time_for_new(shape)) return;
    started = now_seconds();
    reference = checker_.run_on_cpu(item);
  }
  check(item, *reference, checker_.last_call(item, *runner_), started);
}

// The item's values take a branch with an operator that the device refuses. Any of its pieces may.
Leaves ItemRunner::run_with_new_fallbacks(BoundItem& item) {
  for (const Stack& piece : pieces_of(item, job_.batch.chunk)) {
    try {
      runner_->reset_state();
      runner_->call_general_graph(piece, item.seed);
    } catch (const std::exception&) {
      adapt_for(piece);
    }
  }
  return run_on_device(item, Route::GeneralGraph);
}

bool ItemRunner::check_group(std::span<BoundItem> items, const Stack& joined, const Sharing& sharing) {
  CheckSchedule& schedule = checker_.schedule();
  const DeviceCall group{runner_->rerun_on_device(joined, job_.seed), {joined, runner_->last_call_had_plan()}, true};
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
  if (runner_) report_plans(runner_->plan_uses(), context_.report);
  if (const size_t count = checker_.schedule().unchecked_shapes(); count > 0) {
    report_once(
        {{.kind = FindingKind::ShapesUnchecked,
          .message = concat("there was no time to check ", count_of(count, "shape"), " of call against the CPU"),
          .hint = "--check-every 1 checks each item."}});
  }
}

bool ItemRunner::agree(const Leaves& a, const Leaves& b) const {
  return overall_status(compare_leaves(a, b, runner_->criteria())) != Status::Mismatch;
}

}  // namespace mpsrun
