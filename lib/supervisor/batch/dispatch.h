// Feeds a batch's items to a worker, writes their lines in order, and replaces the worker if it dies.
#pragma once

#include "batch/request.h"
#include "process/worker_link.h"

namespace mpsrun {

// Throws only before it has begun.
Report supervise_batch(const Job& job, const BatchRequest& request, const LogSink& log);

}  // namespace mpsrun
