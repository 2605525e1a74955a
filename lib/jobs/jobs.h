// What the worker does.
#pragma once

#include "jobs/progress.h"
#include "protocol/job.h"

namespace mpsrun {

// Ends with Stage::Done, and with every failure that can be caught in the report.
void perform(const Job& job, Progress& progress);

// One function a command. Each throws Error.
void run_model(const Job& job, Progress& progress);
void inspect_model(const Job& job, Progress& progress);
void check_model(const Job& job, Progress& progress);
void diff_model(const Job& job, Progress& progress);
void fix_model(const Job& job, Progress& progress);
void examine(const Job& job, Progress& progress);
void bench_model(const Job& job, Progress& progress);
void batch_model(const Job& job, Progress& progress);

}  // namespace mpsrun
