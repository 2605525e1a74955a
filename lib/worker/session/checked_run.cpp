#include "session/checked_run.h"

#include "base/text.h"
#include "session/repair.h"

namespace mpsrun {
namespace {

// An overflow is followed one operator a round, until its value is back in range.
constexpr int most_repair_rounds = 12;

void add_wrong_state(Verdict& verdict, const Verdict& of_state) {
  for (const LeafComparison& leaf : of_state.comparison.outputs) {
    if (leaf.status == Status::Mismatch) verdict.comparison.outputs.push_back(leaf);
  }
  verdict.comparison.status = overall_status(verdict.comparison.outputs);
  for (const Finding& finding : of_state.findings) {
    if (finding.kind == FindingKind::WrongKernel) add_once(verdict.findings, finding);
  }
}

// Of the runner's last call. Under --once there is none.
Verdict judge_last_call(const CheckedRun& run, const Leaves& outputs, const Call& call, const Progress& progress) {
  if (!call.reference) return {};
  progress.enter(Stage::Compare, run.findings);
  try {
    const Rerun on_device = run.runner.rerun_on_device(call.inputs, call.reference->seed);
    Verdict verdict =
        compare_with_cpu({outputs, *call.reference, on_device, *run.noise}, run.runner.criteria(), progress);
    if (!verdict.differs() && on_device.effects.keeps_state && !on_device.device->is_cpu())
      add_wrong_state(verdict, judge_new_state(on_device, run.noise->on_cpu(), run.runner.criteria(), progress));
    return verdict;
  } catch (const std::exception& error) {
    throw device_failure(error, run.runner.device());
  }
}

void accept(const Verdict& verdict, CheckedRun& run) {
  run.comparison = verdict.comparison;
  run.random_outputs = verdict.random_outputs;
  for (const Finding& finding : verdict.findings) add_once(run.findings, finding);
}

CheckedRun run_once(const LoadedModel& model, const Program& frozen, const Call& call, const Device& device,
                    const RunOptions& options, const Progress& progress) {
  progress.enter(Stage::Device);
  AdaptedModel adapted = adapt(model, frozen, call.inputs, device, options.adapt, progress);
  Leaves outputs = std::move(adapted.first_call.outputs);
  Findings findings = adapted.findings;
  Runner runner(std::move(adapted), options.plans, progress);
  auto noise = std::make_shared<RoundingNoise>(runner.rerun_on_cpu(call.inputs, options.adapt.seed),
                                               runner.criteria().precision);
  CheckedRun run{std::move(runner), std::move(outputs), {}, std::move(findings), std::move(noise)};
  accept(judge_last_call(run, run.outputs, call, progress), run);
  return run;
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
    const std::optional<Workarounds> next =
        next_workarounds(attempt.adapt.workarounds, run.runner.rerun_on_device(call.inputs, options.adapt.seed));
    if (!next) return run;
    attempt.adapt.workarounds = *next;
    progress.log("trying " + join(flags_for(*next), " "));
  }
}

CheckedRun with_plan(CheckedRun run, const Call& call, const RunOptions& options, const Progress& progress) {
  if (run.comparison.status == Status::Mismatch) return run;
  Runner& runner = run.runner;
  Leaves outputs;
  try {
    runner.make_plan(call);
    if (!runner.has_plans()) return run;
    outputs = runner.call(call.inputs, options.adapt.seed);
  } catch (const std::exception& error) {
    throw device_failure(error, runner.device());
  }
  const Verdict verdict = judge_last_call(run, outputs, call, progress);
  if (verdict.differs()) {
    const auto leaf = std::ranges::find(verdict.comparison.outputs, Status::Mismatch, &LeafComparison::status);
    runner.reject_plan(concat(leaf->name, " differs: ", leaf->message));
    return run;
  }
  run.outputs = std::move(outputs);
  accept(verdict, run);
  for (const Finding& finding : *runner.adapted().later_fallbacks) add_once(run.findings, finding);
  return run;
}

}  // namespace mpsrun
