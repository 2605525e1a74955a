#include "jobs/batch/runner.h"

#include "base/text.h"
#include "jobs/batch/joining.h"
#include "jobs/model_output.h"
#include "jobs/speed.h"
#include "jobs/verdict.h"
#include "model/source.h"
#include "passes/survey.h"

namespace mpsrun {
namespace {

constexpr int64_t first_items_checked = 3;

// A carried state can only be checked from its start, so the CPU follows it for longer.
constexpr int64_t first_carried_items_checked = 16;

// A plan takes some calls' time to make, and memory to keep.
constexpr int64_t calls_before_plan = 100;
constexpr int64_t calls_before_tuning = 10;
constexpr size_t most_plans = 4;

// Bounds the memory of a batch in which every item has another shape.
constexpr size_t most_forms_remembered = 1000;

}  // namespace

ItemRunner::ItemRunner(Subject& subject, const Device& device, Progress& progress)
    : subject_(subject),
      job_(subject.job()),
      device_(device),
      progress_(progress),
      tuned_(prepare_program(subject, std::nullopt, device, progress)),
      stateful_(effects_of(tuned_).keeps_state),
      carries_state_(stateful_ && job_.batch.carry_state) {
  if (stateful_ && !carries_state_) {
    progress.report.findings.push_back({.kind = "state_reset",
                                        .message = "the model keeps state, which is reset for each item",
                                        .hint = "--carry-state keeps it from one item to the next."});
  }
}

bool ItemRunner::is_due(const Work& work) {
  const int64_t position = seen_++;
  if (carries_state_) return position < first_carried_items_checked;
  // Once the device has been wrong, no unchecked result is trusted.
  return position < first_items_checked || position % job_.batch.check_every == 0 || has_differed_ || work.item.suspect;
}

Leaves ItemRunner::of_pieces(const Work& work, const std::function<Leaves(const Stack&)>& run_piece) const {
  std::vector<Leaves> results;
  for (const Stack& piece : pieces_of(work, job_.batch.chunk)) results.push_back(run_piece(piece));
  return job_.batch.chunk ? stack_outputs(results) : results.front();
}

Reference ItemRunner::run_on_cpu(const Work& work) {
  if (!reference_module_ || (stateful_ && !carries_state_)) reference_module_ = subject_.take_module();
  const torch::jit::Module module = *reference_module_;
  if (work.item.suspect) progress_.send({Stage::Cpu});
  Reference whole;
  try {
    whole.outputs = of_pieces(work, [&](const Stack& piece) {
      Reference reference = run_reference(subject_, module, piece, job_.seed);
      whole.drew_random_numbers = whole.drew_random_numbers || reference.drew_random_numbers;
      return std::move(reference.outputs);
    });
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    Findings unused;
    throw explain_cpu_failure(subject_, work.arguments, explain_exception(error), unused);
  }
  ModelOutput::mute();
  return whole;
}

bool ItemRunner::is_deployed_for(const Stack& inputs) {
  const std::string form = form_of(inputs, false);
  if (suited_forms_.contains(form)) return true;
  if (!deployment_ || !deployment_->suits(inputs)) return false;
  if (suited_forms_.size() == most_forms_remembered) suited_forms_.clear();
  suited_forms_.insert(form);
  return true;
}

void ItemRunner::deploy_for(const Stack& inputs) {
  if (deployment_ && carries_state_)
    throw Error(ExitCode::FailsOnDevice,
                "it needs another fallback than the first item, which would lose the carried state",
                "Name the operator with --cpu-op.");
  const std::string form = form_of(inputs, false);
  if (refused_forms_.contains(form)) throw Error(refused_forms_.at(form));
  try {
    deployment_ = std::make_unique<Deployment>(subject_, tuned_, inputs, device_, Adaptation{job_.dtype, job_.remedies},
                                               progress_);
  } catch (const Error& error) {
    if (!deployment_ && refused_forms_.size() < most_forms_remembered) refused_forms_.emplace(form, error);
    throw;
  }
  remove_repeats(progress_.report.findings);
  deployment_->executable().reset_state();
  suited_forms_ = {form};
  calls_of_form_.clear();
  progress_.enter(Stage::Items);
}

Leaves ItemRunner::call(const Stack& inputs) {
  if (calls_of_form_.size() == most_forms_remembered) calls_of_form_.clear();
  const int64_t due = job_.optimize == Optimization::Tune ? calls_before_tuning : calls_before_plan;
  if (!stateful_ && deployment_->plan_count() < most_plans && ++calls_of_form_[form_of(inputs)] == due) {
    progress_.report.optimization = add_plan(job_, *deployment_, {inputs, std::nullopt}, progress_);
    progress_.enter(Stage::Items);
  }
  return deployment_->call(inputs);
}

Leaves ItemRunner::run_on_device(const Work& work) {
  if (work.item.suspect) progress_.send({Stage::Device});
  bool first = true;
  return of_pieces(work, [&](const Stack& piece) {
    if (!is_deployed_for(piece)) deploy_for(piece);
    if (std::exchange(first, false) && !carries_state_) deployment_->executable().reset_state();
    return call(piece);
  });
}

Leaves ItemRunner::run_joined(const Stack& inputs) {
  TORCH_CHECK(is_deployed_for(inputs), "a group needs another fallback than an item");
  deployment_->executable().reset_state();
  return call(inputs);
}

void ItemRunner::compare(Work& work, const Reference& reference) {
  const Call checked{pieces_of(work, job_.batch.chunk).front(), reference};
  const Comparison comparison = compare_with_cpu(subject_, checked, tuned_, *deployment_, work.outputs, progress_);
  work.checked = true;
  if (!has_differed_) progress_.report.comparison = comparison;
  has_differed_ = has_differed_ || comparison.status == Status::Mismatch;
  require_match(comparison, job_);
}

void ItemRunner::run(Work& work) {
  if (work.error) return;
  std::optional<Reference> reference;
  try {
    if (is_due(work) || !deployment_) reference = run_on_cpu(work);
    try {
      work.outputs = run_on_device(work);
    } catch (const Error&) {
      if (!reference && !carries_state_) run_on_cpu(work);
      throw;
    } catch (const std::exception& error) {
      if (!reference) reference = run_on_cpu(work);
      if (carries_state_ || is_out_of_memory(message_of(error))) throw;
      // These values may take a branch with an operator that the device refuses.
      deploy_for(pieces_of(work, job_.batch.chunk).front());
      work.outputs = run_on_device(work);
    }
    if (reference) compare(work, *reference);
  } catch (const Error& error) {
    work.error = error;
  } catch (const std::exception& error) {
    work.error = device_failure(error, device_);
  }
  if (!work.outputs.empty() && !std::exchange(has_seen_outputs_, true))
    require_known_outputs(job_.comparison, work.outputs);
}

void ItemRunner::check_if_due(Work& work) {
  try {
    if (is_due(work)) compare(work, run_on_cpu(work));
  } catch (const Error& error) {
    work.error = error;
  }
}

bool ItemRunner::agree(const Leaves& a, const Leaves& b) const {
  return overall_status(compare_leaves(a, b, criteria_for(job_, *deployment_))) != Status::Mismatch;
}

}  // namespace mpsrun
