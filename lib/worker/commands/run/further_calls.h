// `run` for an input that takes several calls: a long recording, a long text, or a text with classes.
#pragma once

#include "commands/context.h"
#include "session/checked_run.h"
#include "tasks/answerer.h"

namespace mpsrun {

// Those after the first, which `run` has. Some are checked as that one was. On a mismatch it throws, and the report has
// it. Only a recording's result has an answer.
WindowedAnswer run_further_calls(const CheckedRun& run, const Call& first, LoadedModel& model, const Answerer& answerer,
                                 const Job& job, Context& context);

}  // namespace mpsrun
