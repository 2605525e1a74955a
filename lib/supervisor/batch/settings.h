// What decides a batch's results. It is kept beside them, so that --resume never mixes two jobs.
#pragma once

#include "batch/request.h"
#include "protocol/job.h"

namespace mpsrun {

// As JSON.
std::string describe_settings(const Job& job, const Shard& shard);

// Throws BadInput, naming what differs.
void require_same_settings(const std::string& saved, const std::string& wanted);

}  // namespace mpsrun
