// The part of a job that each step takes.
#pragma once

#include "protocol/job.h"
#include "session/checked_run.h"
#include "tasks/answerer.h"

namespace mpsrun {

bool writes_exported_program(const Job& job);

// For the graph of a language model, which is called with its own sample.
Job without_prompt(Job job);

LoadOptions load_options(const Job& job);
InputOptions input_options(const Job& job);
AnswerRequest answer_request(const Job& job);
AdaptOptions adapt_options(const Job& job);
TuningOptions tuning_options(const Job& job);
SessionOptions session_options(const Job& job);

}  // namespace mpsrun
