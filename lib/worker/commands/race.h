// Lets MLX try for the place of libtorch, under --optimize tune.
#pragma once

#include "protocol/job.h"
#include "session/checked_run.h"

namespace mpsrun {

// Another engine must win by more than noise.
inline constexpr double least_gain_of_rival = 1.05;

// Whether --optimize tune is free to choose the engine, and has times to choose by.
bool races_engines(const Job& job, const Device& device);

// MLX, if there is a race and the build has it for this device.
std::unique_ptr<Device> open_rival(const Job& job, const SharedDevice& device);

struct Race {
  Candidate rival;                   // Its time, or why it has none.
  double holder_ms = 0;              // Without transfers, as the rival's.
  std::optional<CheckedRun> winner;  // The rival's run, if it matches the CPU and is faster, transfers included.
};

// Never fails.
Race race(const CheckedRun& holder, const Device& rival, LoadedModel& model, const Call& call, SessionOptions options,
          const Progress& progress);

// `work` is what each time is for, such as "a token".
Finding engine_chosen(const std::string& winner, double libtorch_ms, double mlx_ms, const std::string& work);

}  // namespace mpsrun
