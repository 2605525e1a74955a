// What the worker does.
#pragma once

#include "commands/context.h"
#include "protocol/job.h"

namespace mpsrun {

// Ends with Stage::Done, and with every failure that can be caught in the report.
void perform(const Job& job, Context& context);

// One function a command. Each throws Error.
void run_model(const Job& job, Context& context);
void inspect_model(const Job& job, Context& context);
void check_model(const Job& job, Context& context);
void diff_model(const Job& job, Context& context);
void fix_model(const Job& job, Context& context);
void examine_devices(const Job& job, Context& context);
void bench_model(const Job& job, Context& context);
void batch_model(const Job& job, Context& context);
void compare_models(const Job& job, Context& context);
void chat_with_model(const Job& job, Context& context);

}  // namespace mpsrun
