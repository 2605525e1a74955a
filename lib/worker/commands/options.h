// The part of a job that each step takes.
#pragma once

#include "protocol/job.h"
#include "session/checked_run.h"

namespace mpsrun {

LoadOptions load_options(const Job& job);
InputOptions input_options(const Job& job);
AdaptOptions adapt_options(const Job& job);
TuningOptions tuning_options(const Job& job);
SessionOptions session_options(const Job& job);

}  // namespace mpsrun
