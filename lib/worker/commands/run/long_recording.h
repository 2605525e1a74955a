// `run` for a recording that a CTC model takes in windows.
#pragma once

#include "commands/context.h"
#include "session/checked_run.h"
#include "tasks/answerer.h"

namespace mpsrun {

// After the first, which `run` has. Some are checked as that one was. On a mismatch it throws, and the report has it.
WindowedAnswer run_further_windows(const CheckedRun& run, const Call& first, LoadedModel& model,
                                   const Answerer& answerer, const Job& job, Context& context);

}  // namespace mpsrun
