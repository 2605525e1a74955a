// Runs a job in a worker, and turns every way in which that can end into a report.
#pragma once

#include <functional>
#include <string>

#include "protocol/job.h"
#include "protocol/report.h"

namespace mpsrun {

using LogSink = std::function<void(const std::string&)>;

Report supervise(const Job& job, const LogSink& log);

}  // namespace mpsrun
