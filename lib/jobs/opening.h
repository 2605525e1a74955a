// The first steps of every job that runs a model.
#pragma once

#include "device/device.h"
#include "jobs/subject.h"

namespace mpsrun {

// Opens and probes the device, under the rules of --macos, and names it in the report.
std::unique_ptr<Device> open_reported_device(const std::string& name, const Job& job, Progress& progress);

}  // namespace mpsrun
