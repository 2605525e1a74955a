#include "commands/run/race.h"

#include "engine/mlx/device.h"
#include "graph/runtime/exceptions.h"
#include "protocol/pinned_progress.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

// Another engine must win by more than noise.
constexpr double least_gain_of_rival = 1.05;
constexpr Schedule race_schedule{.warmup_calls = 1, .rounds = 5, .round_ms = 30, .least_calls_in_round = 2};

double with_transfers(double call_ms, const CheckedRun& run) {
  return call_ms + (run.runner().device().is_cpu() ? 0 : run.runner().time_transfers());
}

}  // namespace

std::unique_ptr<Device> open_rival(const std::shared_ptr<const Device>& device) {
  try {
    return device->is_timed() ? open_mlx(device) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

std::optional<CheckedRun> race(const CheckedRun& holder, const Device& rival, LoadedModel& model, const Call& call,
                               SessionOptions options, PlanInfo& plan, const Progress& progress) {
  const std::string name = rival.engine().name;
  Candidate& candidate = plan.candidates.emplace_back(Candidate{{name}});
  options.plans.level = Optimization::Auto;
  options.repair = false;
  // A crash in any stage of the rival then costs only the plans.
  const PinnedProgress planning(progress, Stage::Plan);
  try {
    CheckedRun run = with_plan(run_and_compare(model, holder.runner().adapted().frozen, call, rival, options, planning),
                               call, options.adapt.seed, planning);
    require_match(run.comparison);
    const std::vector<Samples> samples =
        time_interleaved({run.runner().timed_call(), holder.runner().timed_call()}, race_schedule);
    const double rival_ms = quantile(samples[0].round_medians_ms, 0.5);
    const double holder_ms = quantile(samples[1].round_medians_ms, 0.5);
    candidate.median_ms = rival_ms;
    if (with_transfers(rival_ms, run) * least_gain_of_rival >= with_transfers(holder_ms, holder)) return std::nullopt;

    PlanInfo own = run.session->take_plan_info().value_or(PlanInfo());
    own.candidates = plan.candidates;
    own.seconds += plan.seconds;
    own.flags = {"--engine", name};
    plan = own;
    run.session->report_to(progress);
    return run;
  } catch (const std::exception& error) {
    candidate.dropped = explain_exception(error).message;
    return std::nullopt;
  }
}

}  // namespace mpsrun
