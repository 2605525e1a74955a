// Lets MLX try for the place of libtorch, under --optimize tune.
#pragma once

#include "session/checked_run.h"

namespace mpsrun {

// Null if the device is not timed, or the build has no MLX for it.
std::unique_ptr<Device> open_rival(const std::shared_ptr<const Device>& device);

// The run on `rival`, if it matches the CPU and is faster than `holder`, transfers included. `plan` is the holder's. It
// gets the rival as a candidate, and becomes the rival's if that wins. Never fails.
std::optional<CheckedRun> race(const CheckedRun& holder, const Device& rival, LoadedModel& model, const Call& call,
                               SessionOptions options, PlanInfo& plan, const Progress& progress);

}  // namespace mpsrun
