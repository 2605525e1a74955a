// `doctor`: each device is examined in a worker of its own, so that one that crashes spoils nothing.
#pragma once

#include "process/supervise.h"

namespace mpsrun {

// `job.device` is one device, or "auto" for all.
Report run_doctor(Job job, const LogSink& log);

// The machine, and the GPUs that libtorch reports.
Report describe_machine(Supervisor& supervisor, Job job);

// The probe and dtypes of `job.device`, and its self-test if the job asks for one.
DeviceHealth examine_device(Supervisor& supervisor, Job job);

}  // namespace mpsrun
