#include "pipeline/checked_run.h"

#include "base/text.h"
#include "pipeline/repair.h"

namespace mpsrun {
namespace {

// An overflow is followed one operator a round, until its value is back in range.
constexpr int most_repair_rounds = 12;

CheckedRun run_once(LoadedModel& model, const Program& frozen, const Call& call, const Device& device,
                    const RunOptions& options, const Progress& progress) {
  progress.enter(Stage::Device);
  AdaptedModel adapted = adapt(model, frozen, call.inputs, device, options.adapt, progress);
  Leaves outputs = std::move(adapted.first_call.outputs);
  Findings findings = adapted.findings;
  progress.enter(Stage::Compare, findings);
  const Verdict verdict = compare_with_cpu(model, call, adapted, outputs, options.comparison, progress);
  add_all(findings, verdict.findings);
  return {Runner(std::move(adapted), options.plans, progress), std::move(outputs), verdict.comparison, findings};
}

}  // namespace

CheckedRun run_and_compare(LoadedModel& model, const Program& frozen, const Call& call, const Device& device,
                           const RunOptions& options, const Progress& progress) {
  RunOptions attempt = options;
  for (int round = 0;; ++round) {
    CheckedRun run = run_once(model, frozen, call, device, attempt, progress);
    const bool differs = run.comparison.status == Status::Mismatch;
    if (!differs && round > 0) run.repair_flags = flags_for(attempt.adapt.workarounds);
    if (!differs || !options.repair || round == most_repair_rounds) return run;

    progress.enter(Stage::Device);
    const std::optional<Workarounds> next = next_workarounds(run.runner.adapted(), options.adapt.seed);
    if (!next) return run;
    attempt.adapt.workarounds = *next;
    progress.log("trying " + join(flags_for(*next), " "));
  }
}

CheckedRun with_plan(CheckedRun run, LoadedModel& model, const Call& call, const RunOptions& options,
                     const Progress& progress) {
  if (run.comparison.status == Status::Mismatch) return run;
  Runner& runner = run.runner;
  try {
    runner.make_plan(call);
    if (!runner.has_plans()) return run;
    run.outputs = runner.call(call.inputs, options.adapt.seed);
  } catch (const std::exception& error) {
    throw device_failure(error, runner.device());
  }
  progress.enter(Stage::Compare);
  const Verdict verdict = compare_with_cpu(model, call, runner.adapted(), run.outputs, options.comparison, progress,
                                           random_outputs_in(run.comparison));
  run.comparison = verdict.comparison;
  for (const Finding& finding : verdict.findings) add_once(run.findings, finding);
  for (const Finding& finding : *runner.adapted().later_fallbacks) add_once(run.findings, finding);
  return run;
}

}  // namespace mpsrun
