// ItemRunner under --carry-state. The CPU follows the stream from its start while there is time. Beside that, single
// steps are checked to the end.
#include "base/clock.h"
#include "base/text.h"
#include "base/wording.h"
#include "commands/batch/item_runner.h"
#include "commands/batch/joining.h"

namespace mpsrun {

// Nothing once the CPU has stopped following.
std::optional<Leaves> ItemRunner::follow_on_cpu(const BoundItem& item) {
  cpu_follows_state_ = cpu_follows_state_ && checker_.schedule().has_time_to_follow();
  if (!cpu_follows_state_) return std::nullopt;
  const double started = now_seconds();
  Reference reference = checker_.run_on_cpu(item);
  checker_.schedule().note_following(now_seconds() - started, 1);
  // Other random numbers lead to another state.
  cpu_follows_state_ = !reference.drew_random_numbers;
  return cpu_follows_state_ ? std::optional(std::move(reference.outputs)) : std::nullopt;
}

// A plan that is wrong is dropped, and the step is made again without it.
Verdict ItemRunner::judge_step(BoundItem& item, const c10::IValue& state, const CallShape& shape,
                               std::optional<double> started) {
  Verdict verdict = checker_.judge_step(item, state, *runner_, shape, started);
  if (!verdict.differs() || !runner_->last_call_had_plan()) return verdict;
  runner_->restore_state(state);
  item.outputs = run_on_device(item, Route::GeneralGraph);
  verdict = checker_.judge_step(item, state, *runner_, shape, std::nullopt);
  if (!verdict.differs()) abandon_plans();
  return verdict;
}

void ItemRunner::run_from_carried_state(BoundItem& item, Route route) {
  if (spoilt_state_) throw Error(*spoilt_state_);
  CheckSchedule& schedule = checker_.schedule();
  const bool has_turn = schedule.is_turn_of(item);
  const std::optional<Leaves> followed = follow_on_cpu(item);

  Stack inputs = pieces_of(item, job_.batch.chunk).front();
  if (!is_adapted_for(inputs)) adapt_for(inputs);
  const bool has_plan = runner_->has_plan_for(inputs);
  inputs.push_back(runner_->adapted().general->state());
  const CallShape shape(inputs, has_plan);
  const bool is_due = has_turn || schedule.has_time_for_new(shape);
  const bool is_checked = is_due || followed;
  const c10::IValue state = is_checked ? runner_->copy_state() : c10::IValue();
  try {
    item.outputs = run_on_device(item, route);
  } catch (const std::exception&) {
    if (!cpu_follows_state_) checker_.run_on_cpu(item);  // It tells a bad item from a bad device.
    throw;
  }
  if (!is_checked) return;

  const auto since_start = [&] {
    if (!followed) return Comparison();
    const auto leaves = compare_leaves(item.outputs, *followed, runner_->criteria());
    return Comparison{overall_status(leaves), runner_->criteria().precision.name, leaves};
  };
  const double started = now_seconds();
  Verdict verdict{since_start(), {}};
  if (followed) schedule.note_following(now_seconds() - started, 0);
  if (is_due || verdict.differs() || schedule.is_in_doubt(item)) {
    verdict = judge_step(item, state, shape, has_turn ? std::nullopt : std::optional(started));
    // Another choice among ties leads to another state too.
    cpu_follows_state_ = cpu_follows_state_ && !verdict.has(FindingKind::Tie);
    const Comparison whole = since_start();
    if (cpu_follows_state_ && !verdict.differs() && whole.status == Status::Mismatch) verdict.comparison = whole;
  }
  if (verdict.differs() && !cpu_follows_state_) {
    spoilt_state_ =
        Error(ExitCode::Mismatch, concat("it follows item ", excerpt(item.sent.id), ", which did not match the CPU"));
  }
  checker_.conclude(item, verdict);
}

}  // namespace mpsrun
