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
    const Rerun on_device = run.runner().rerun_on_device(call.inputs, call.reference->seed);
    Verdict verdict =
        compare_with_cpu({outputs, *call.reference, on_device, *run.noise}, run.runner().criteria(), progress);
    if (!verdict.differs() && on_device.effects.keeps_state && !on_device.device->is_cpu())
      add_wrong_state(verdict, judge_new_state(on_device, run.noise->on_cpu(), run.runner().criteria(), progress));
    return verdict;
  } catch (const std::exception& error) {
    throw device_failure(error, run.runner().device());
  }
}

void accept(const Verdict& verdict, CheckedRun& run) {
  run.comparison = verdict.comparison;
  run.random_outputs = verdict.random_outputs;
  add_new(run.findings, verdict.findings);
}

CheckedRun run_once(const LoadedModel& model, const Program& frozen, const Call& call, const Device& device,
                    const SessionOptions& options, const Progress& progress) {
  CheckedRun run{std::make_unique<Session>(model, frozen, device, options, progress), {}, {}, {}, {}, nullptr};
  run.session->adapt_for(call.inputs);
  run.first_call = run.session->take_first_call();
  run.outputs = std::move(run.first_call.outputs);
  run.findings = run.session->take_findings();
  run.noise = std::make_shared<RoundingNoise>(run.runner().rerun_on_cpu(call.inputs, options.adapt.seed),
                                              run.runner().criteria().precision);
  accept(judge_last_call(run, run.outputs, call, progress), run);
  return run;
}

}  // namespace

CheckedRun run_and_compare(LoadedModel& model, const Program& frozen, const Call& call, const Device& device,
                           const SessionOptions& options, const Progress& progress) {
  SessionOptions attempt = options;
  if (!attempt.adapt.weights) attempt.adapt.weights = std::make_shared<WeightStore>(device);
  for (int round = 0;; ++round) {
    CheckedRun run = run_once(model, frozen, call, device, attempt, progress);
    const bool differs = run.comparison.status == Status::Mismatch;
    if (!differs && round > 0) run.repair_flags = flags_for(attempt.adapt.workarounds);
    if (!differs || !options.repair || round == most_repair_rounds) return run;

    progress.enter(Stage::Device);
    const std::optional<Workarounds> next =
        next_workarounds(attempt.adapt.workarounds, run.runner().rerun_on_device(call.inputs, options.adapt.seed));
    if (!next) return run;
    attempt.adapt.workarounds = *next;
    progress.log("trying " + join(flags_for(*next), " "));
  }
}

CheckedRun with_plan(CheckedRun run, const Call& call, uint64_t seed, const Progress& progress) {
  if (run.comparison.status == Status::Mismatch) return run;
  Session& session = *run.session;
  const auto call_and_judge = [&](Route route) {
    Leaves outputs = session.call(call.inputs, seed, route);
    Verdict verdict = judge_last_call(run, outputs, call, progress);
    return JudgedCall{std::move(outputs), std::move(verdict)};
  };
  keeping_findings(run.findings, [&] {
    try {
      session.plan_for(call);
    } catch (const std::exception& error) {
      throw device_failure(error, run.runner().device());
    }
    if (!run.runner().has_plans()) return;
    JudgedCall judged =
        session.settle(call_and_judge(Route::Fastest), [&] { return call_and_judge(Route::GeneralGraph); });
    run.outputs = std::move(judged.outputs);
    accept(judged.verdict, run);
  });
  add_new(run.findings, session.take_findings());
  return run;
}

}  // namespace mpsrun
