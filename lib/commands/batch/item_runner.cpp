#include "commands/batch/item_runner.h"

#include "adapt/support/static_check.h"
#include "base/text.h"
#include "commands/batch/joining.h"
#include "pipeline/verdict.h"
#include "runtime/exceptions.h"
#include "runtime/foreign_device.h"
#include "runtime/model_output.h"

namespace mpsrun {
namespace {

constexpr int64_t first_items_checked = 3;

// A carried state can only be checked from its start, so the CPU follows it for longer.
constexpr int64_t first_carried_items_checked = 16;

// Bounds the memory of a batch in which every item has another shape.
constexpr size_t most_signatures_remembered = 1000;

}  // namespace

ItemRunner::ItemRunner(LoadedModel& model, Program frozen, const Device& device, const Job& job, Context& context)
    : model_(model),
      job_(job),
      device_(device),
      context_(context),
      frozen_(std::move(frozen)),
      stateful_(effects_of(frozen_).keeps_state),
      carries_state_(stateful_ && job.batch.carry_state),
      reference_(model),
      plan_settings_(plan_settings(job)),
      has_branches_(has_branches(frozen_)),
      has_silent_limit_in_branch_(has_silent_limit_in_branch(frozen_, device)) {
  if (stateful_ && !carries_state_) {
    context.report.findings.push_back({.kind = FindingKind::StateReset,
                                       .message = "the model keeps state, which is reset for each item",
                                       .hint = "--carry-state keeps it from one item to the next."});
  }
}

bool ItemRunner::is_due_for_check(const BoundItem& item) {
  const int64_t position = items_seen_++;
  if (carries_state_) return position < first_carried_items_checked;
  // Once the device has been wrong, no unchecked result is trusted.
  return position < first_items_checked || position % job_.batch.check_every == 0 || has_differed_ || item.sent.suspect;
}

Leaves ItemRunner::of_pieces(const BoundItem& item, const RunPiece& run_piece) const {
  std::vector<Leaves> results;
  for (const Stack& piece : pieces_of(item, job_.batch.chunk))
    results.push_back(run_piece(piece, item.seed + results.size()));
  return job_.batch.chunk ? stack_outputs(results) : results.front();
}

Reference ItemRunner::run_on_cpu(const BoundItem& item) {
  if (stateful_ && !carries_state_) reference_.reset_state();
  if (item.sent.suspect) context_.send({Stage::Cpu});
  Reference whole{.outputs = {}, .seed = item.seed};
  try {
    whole.outputs = of_pieces(item, [&](const Stack& piece, uint64_t seed) {
      Reference reference = reference_.run(item.padded ? item.padded->values : piece, seed);
      whole.drew_random_numbers = whole.drew_random_numbers || reference.drew_random_numbers;
      return std::move(reference.outputs);
    });
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw explain_cpu_failure(model_, item.arguments, error);
  }
  ModelOutput::mute();
  return whole;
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
    runner_ =
        std::make_unique<Runner>(adapt(model_, frozen_, inputs, device_, options, context_), plan_settings_, context_);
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

Leaves ItemRunner::run_on_device(const BoundItem& item, Route route) {
  if (item.sent.suspect) context_.send({Stage::Device});
  bool first = true;
  return of_pieces(item, [&](const Stack& piece, uint64_t seed) {
    if (!is_adapted_for(piece)) adapt_for(piece);
    if (std::exchange(first, false) && !carries_state_) runner_->reset_state();
    return call(piece, seed, route);
  });
}

bool ItemRunner::prepare_for(const BoundItem& item) {
  try {
    if (is_adapted_for(item.arguments.values)) return true;
    run_on_cpu(item);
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
  Proof proof = prove_independence(runner_->adapted().placed.program, *runner_->adapted().general, call);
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

void ItemRunner::compare(BoundItem& item, const Reference& reference) {
  const Call checked{item.padded ? item.padded->values : pieces_of(item, job_.batch.chunk).front(), reference};
  const auto [comparison, findings] =
      compare_with_cpu(model_, checked, runner_->adapted(), item.outputs, job_.comparison, context_);
  report_once(findings);
  item.checked = true;
  if (!has_differed_) context_.report.comparison = comparison;
  has_differed_ = has_differed_ || comparison.status == Status::Mismatch;
  require_match(comparison);
}

// Before the device is blamed for outputs that came from a plan, a group or padding, the item runs without them.
bool ItemRunner::is_right_only_alone(BoundItem& item, const Reference& reference) {
  if (agree(item.outputs, reference.outputs)) return false;
  if (item.padded) {
    item.set_outputs(run_on_device(item, Route::GeneralGraph));
    if (agree(item.outputs, reference.outputs)) return true;
  }
  const bool was_padded = item.padded.has_value();
  item.remove_padding();
  item.outputs = run_on_device(item, Route::GeneralGraph);
  const bool is_right = agree(item.outputs, reference.outputs);
  if (is_right && was_padded) give_up_padding();
  return is_right;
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
  plan_settings_.level = Optimization::Off;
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
  std::optional<Reference> reference;
  try {
    if (is_due_for_check(item) || !runner_) reference = run_on_cpu(item);
    try {
      item.set_outputs(run_on_device(item, route));
    } catch (const Error&) {
      if (!reference && !carries_state_) run_on_cpu(item);
      throw;
    } catch (const std::exception& error) {
      if (!reference) reference = run_on_cpu(item);
      if (carries_state_ || is_out_of_memory(error)) throw;
      item.set_outputs(run_with_new_fallbacks(item));
    }
    // A second try would advance a carried state.
    const bool may_try_again = !carries_state_ && (runner_->has_plans() || item.padded);
    if (reference && may_try_again && is_right_only_alone(item, *reference)) abandon_plans();
    if (reference) compare(item, *reference);
  } catch (const Error& error) {
    item.error = error;
  } catch (const std::exception& error) {
    item.error = device_failure(error, device_);
  }
  if (!item.outputs.empty() && !std::exchange(has_seen_outputs_, true))
    require_known_outputs(job_.comparison, item.outputs);
}

// The item's values take a branch with an operator that the device refuses. Any of its pieces may.
Leaves ItemRunner::run_with_new_fallbacks(const BoundItem& item) {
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

bool ItemRunner::check_grouped(BoundItem& item) {
  try {
    if (!is_due_for_check(item)) return true;
    const Reference reference = run_on_cpu(item);
    const bool group_is_to_blame = is_right_only_alone(item, reference);
    if (group_is_to_blame) abandon_plans();
    compare(item, reference);
    return !group_is_to_blame;
  } catch (const Error& error) {
    item.error = error;
  } catch (const std::exception& error) {
    item.error = device_failure(error, device_);
  }
  return true;
}

bool ItemRunner::agree(const Leaves& a, const Leaves& b) const {
  return overall_status(compare_leaves(a, b, criteria_for(runner_->adapted(), job_.comparison))) != Status::Mismatch;
}

}  // namespace mpsrun
