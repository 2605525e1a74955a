#include "commands/generate/engine_choice.h"

#include "commands/race.h"
#include "device/host.h"
#include "engine/mlx/device.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

constexpr int64_t tokens_of_race = 24;

// The median leaves out the first steps, which are slow. Nothing if that engine cannot generate.
std::optional<double> time_of_token(GenerationSetup& setup, const SharedDevice& device, const Prompt& prompt,
                                    const std::string& engine, const Progress& progress) {
  BackendOptions options = setup.backend_options();
  options.chooses_engine = engine == "mlx";
  try {
    const auto generator = setup.make_generator(device, options, setup.rules().with_fixed_length(tokens_of_race));
    const std::vector<double> step_ms = generator->generate({prompt}).step_ms;
    if (step_ms.empty() || generator->backend().device().engine().name != engine) return std::nullopt;
    return quantile(step_ms, 0.5);
  } catch (const Error& error) {
    progress.log(engine + " leaves the race: " + error.problem().message);
    return std::nullopt;
  }
}

}  // namespace

// One after the other, since a large model fits only once.
bool is_libtorch_faster(GenerationSetup& setup, const SharedDevice& device, const Prompt& prompt, Context& context) {
  const std::optional<double> libtorch_ms = time_of_token(setup, device, prompt, "libtorch", context);
  device->empty_caches();
  return_free_memory();
  const std::optional<double> mlx_ms = time_of_token(setup, device, prompt, "mlx", context);
  if (!libtorch_ms || !mlx_ms) return false;
  const bool is_faster = *libtorch_ms * least_gain_of_rival < *mlx_ms;
  if (is_faster) open_mlx(device)->empty_caches();
  context.add({engine_chosen(is_faster ? "libtorch" : "mlx", *libtorch_ms, *mlx_ms, "a token")});
  return is_faster;
}

}  // namespace mpsrun
