// Times the steady state on the device and on the CPU.
#pragma once

#include "session/runner.h"

namespace mpsrun {

struct DeviceSpeed {
  std::optional<Latency> latency;  // An emulated device is not timed.
  std::optional<double> transfer_ms;
};

DeviceSpeed time_device(const Runner& runner, const TimingOptions& timing);

// With a plan of its own, in the file's own dtype. That repacks no more weights than the device has held.
Latency time_cpu(const LoadedModel& model, const Program& frozen, const Call& call, const TuningOptions& plans,
                 size_t device_weight_bytes, const TimingOptions& timing, const Progress& progress);

// The findings, with each fallback's share of a call's time. That takes one more run.
Findings with_fallback_shares(Findings findings, const AdaptedModel& adapted);

}  // namespace mpsrun
