// ItemRunner under --carry-state. The CPU follows the stream from its start while there is time. Beside that, single
// steps are checked to the end.
#include "base/clock.h"
#include "base/text.h"
#include "base/wording.h"
#include "commands/batch/item_runner.h"
#include "commands/batch/joining.h"
#include "device/transfer.h"

namespace mpsrun {
namespace {

int64_t non_finite_values_in(const c10::IValue& state) {
  int64_t count = 0;
  for (const at::Tensor& tensor : tensors_in(state)) {
    if (tensor.is_floating_point()) count += tensor.numel() - tensor.isfinite().count_nonzero().item<int64_t>();
  }
  return count;
}

// This runs for every item, and nearly every state is finite, so the earlier one is seldom read.
bool has_gained_non_finite_values(const c10::IValue& before, const c10::IValue& after) {
  const int64_t count = non_finite_values_in(after);
  return count > 0 && count > non_finite_values_in(before);
}

}  // namespace

Reference ItemRunner::run_on_following_cpu(const BoundItem& item) {
  try {
    return checker_.run_on_cpu(item);
  } catch (const Error&) {
    failed_items_.emplace_back(pieces_of(item, job_.batch.chunk), item.seed);
    throw;
  }
}

// The device never got them, but the CPU keeps what they wrote, as Python does.
void ItemRunner::catch_up_with_failed_items() {
  for (const auto& [pieces, seed] : std::exchange(failed_items_, {})) {
    session_.runner().keep_writes_before_failure(pieces, seed, state_);
    watched_state_ = c10::IValue();
  }
}

// Nothing once the CPU has stopped following.
std::optional<Leaves> ItemRunner::follow_on_cpu(const BoundItem& item) {
  if (cpu_follows_state_ && !checker_.schedule().has_time_to_follow()) {
    cpu_follows_state_ = false;
    context_.add_new(
        {{.kind = FindingKind::StateNotFollowed,
          .severity = job_.dtype.empty() ? Severity::Note : Severity::Warning,
          .message = concat("after ", count_of(checker_.schedule().items_followed(), "item"),
                            " only single steps were checked, which do not show a state that drifts slowly"),
          .hint = "With --check-every 1 the CPU follows it to the end."}});
  }
  if (!cpu_follows_state_) return std::nullopt;
  const double started = now_seconds();
  Reference reference = run_on_following_cpu(item);
  checker_.schedule().note_following(now_seconds() - started, 1);
  // Other random numbers lead to another state.
  cpu_follows_state_ = !reference.drew_random_numbers;
  return cpu_follows_state_ ? std::optional(std::move(reference.outputs)) : std::nullopt;
}

// A plan that is wrong is dropped, and the step is made again without it.
Verdict ItemRunner::judge_step(BoundItem& item, const c10::IValue& state, const CallShape& shape,
                               std::optional<double> started) {
  const auto judge = [&](std::optional<double> since) {
    return JudgedCall{item.outputs, checker_.judge_step(item, {state, state_.module}, session_.runner(), shape, since)};
  };
  const auto repeat_plainly = [&] {
    state_ = session_.runner().uploaded_state(state);
    item.outputs = run_on_device(item, Route::GeneralGraph);
    return judge(std::nullopt);
  };
  return session_.settle(judge(started), repeat_plainly).verdict;
}

// The state that the item started from is gone. From the present one it takes the same paths, as far as its inputs
// decide them. The next item is checked too.
void ItemRunner::judge_repeat(BoundItem& item, const CallShape& shape) {
  has_doubt_about_state_ = true;
  Verdict verdict;
  try {
    verdict = checker_.judge_step(item, {copy_to_host(state_.module), {}}, session_.runner(), shape, now_seconds());
  } catch (const std::exception&) {
    return;  // The model may refuse a further step, as when its cache is full.
  }
  if (verdict.differs()) conclude_step(item, verdict);
}

void ItemRunner::conclude_step(BoundItem& item, const Verdict& verdict) {
  if (verdict.differs() && !cpu_follows_state_) {
    spoilt_state_ =
        Error(ExitCode::Mismatch, concat("it follows item ", excerpt(item.sent.id), ", which did not match the CPU"));
  }
  checker_.conclude(item, verdict);
}

Comparison ItemRunner::compare_with_followed(const BoundItem& item, const std::optional<Leaves>& followed) const {
  if (!followed) return {};
  const auto leaves = compare_leaves(item.outputs, *followed, session_.runner().criteria());
  return {overall_status(leaves), session_.runner().criteria().precision.name, leaves};
}

// A right step does not excuse a state that has drifted. Another choice among ties does, and ends the following.
void ItemRunner::weigh_with_followed(const BoundItem& item, const std::optional<Leaves>& followed, Verdict& of_step) {
  cpu_follows_state_ = cpu_follows_state_ && !of_step.has(FindingKind::Tie);
  if (!cpu_follows_state_ || of_step.differs()) return;
  const Comparison whole = compare_with_followed(item, followed);
  if (whole.status == Status::Mismatch) of_step.comparison = whole;
}

void ItemRunner::run_from_carried_state(BoundItem& item, Route route) {
  if (spoilt_state_) throw Error(*spoilt_state_);
  CheckSchedule& schedule = checker_.schedule();
  const bool has_turn = schedule.is_turn_of(item);
  const std::optional<Leaves> followed = follow_on_cpu(item);

  Stack inputs = pieces_of(item, job_.batch.chunk).front();
  if (!session_.is_adapted_for(inputs)) session_.adapt_for(inputs, state_);
  if (state_.is_saved()) state_ = session_.runner().saved_state();
  if (!state_.is_lost) catch_up_with_failed_items();
  const bool has_plan = session_.runner().has_plan_for(inputs, state_);
  inputs.push_back(state_.module);
  const CallShape shape(inputs, has_plan);
  const bool is_due = std::exchange(has_doubt_about_state_, false) || has_turn || schedule.has_time_for_new(shape);
  const bool is_checked = is_due || followed;
  // Such a state is copied after each call, so that an item can be checked for what it did.
  const bool is_watched = is_small_state(state_.module);
  c10::IValue before = std::exchange(watched_state_, c10::IValue());
  if (before.isNone() && (is_checked || is_watched) && !state_.is_lost) before = copy_to_host(state_.module);
  try {
    item.outputs = run_on_device(item, route);
  } catch (const std::exception&) {
    if (!cpu_follows_state_) checker_.run_on_cpu(item);  // It tells a bad item from a bad device.
    throw;
  }
  const c10::IValue after = is_watched ? copy_to_host(state_.module) : c10::IValue();
  // A later step would start from such a state on both sides, and match.
  const bool spoils_state = is_watched && has_gained_non_finite_values(before, after);
  const bool is_in_doubt = spoils_state || schedule.is_in_doubt(item);
  if (!is_checked && !is_in_doubt) {
    watched_state_ = after;
    return;
  }
  if (before.isNone()) {
    judge_repeat(item, shape);
    return;
  }
  const double started = now_seconds();
  Verdict verdict{compare_with_followed(item, followed), {}};
  if (followed) schedule.note_following(now_seconds() - started, 0);
  if (is_due || verdict.differs() || is_in_doubt) {
    verdict = judge_step(item, before, shape, has_turn ? std::nullopt : std::optional(started));
    weigh_with_followed(item, followed, verdict);
  }
  conclude_step(item, verdict);
}

}  // namespace mpsrun
