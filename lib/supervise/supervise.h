// Runs a job in a worker, and turns every way in which that can end into a report.
#pragma once

#include <functional>
#include <string>

#include "protocol/job.h"
#include "protocol/report.h"
#include "supervise/session.h"

namespace mpsrun {

Report supervise(const Job& job, const LogSink& log);

// The job once for each model, each in a worker of its own. It fails as the first item that fails does.
Report supervise_each(Job job, const std::vector<std::string>& models, const LogSink& log,
                      const std::function<void(const Report&)>& finished);

}  // namespace mpsrun
