#include "commands/race.h"

#include "base/text.h"
#include "base/wording.h"
#include "commands/options.h"
#include "engine/mlx/device.h"
#include "graph/runtime/exceptions.h"
#include "protocol/pinned_progress.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

constexpr Schedule race_schedule{.warmup_calls = 1, .rounds = 5, .round_ms = 30, .least_calls_in_round = 2};

double with_transfers(double call_ms, const CheckedRun& run) {
  return call_ms + (run.runner().device().is_cpu() ? 0 : run.runner().time_transfers());
}

}  // namespace

bool races_engines(const Job& job, const Device& device) {
  const TuningOptions settings = tuning_options(job);
  return settings.level == Optimization::Tune && settings.tune_seconds > 0 && job.engine.empty() && device.is_timed();
}

std::unique_ptr<Device> open_rival(const Job& job, const SharedDevice& device) {
  try {
    return races_engines(job, *device) ? open_mlx(device) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

Race race(const CheckedRun& holder, const Device& rival, LoadedModel& model, const Call& call, SessionOptions options,
          const Progress& progress) {
  Race result{.rival = {{rival.engine().name}}, .winner = std::nullopt};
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
    result.rival.median_ms = rival_ms;
    result.holder_ms = quantile(samples[1].round_medians_ms, 0.5);
    run.session->report_to(progress);
    if (with_transfers(rival_ms, run) * least_gain_of_rival < with_transfers(result.holder_ms, holder))
      result.winner = std::move(run);
  } catch (const std::exception& error) {
    result.rival.dropped = explain_exception(error).message;
  }
  return result;
}

Finding engine_chosen(const std::string& winner, double libtorch_ms, double mlx_ms, const std::string& work) {
  return {.kind = FindingKind::EngineChosen,
          .message = concat("--optimize tune chose ", winner, ": ", work, " took ", format_time(libtorch_ms),
                            " on libtorch, and ", format_time(mlx_ms), " on MLX"),
          .hint = concat("--engine ", winner, " spares the race.")};
}

}  // namespace mpsrun
