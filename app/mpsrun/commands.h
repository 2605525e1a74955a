// Each command adds its flags, which fill in the job.
#pragma once

#include "options.h"

namespace mpsrun {

void add_run_command(CLI::App& app, Request& request);
void add_inspect_command(CLI::App& app, Request& request);
void add_check_command(CLI::App& app, Request& request);
void add_diff_command(CLI::App& app, Request& request);
void add_fix_command(CLI::App& app, Request& request);
void add_bench_command(CLI::App& app, Request& request);
void add_batch_command(CLI::App& app, Request& request);

}  // namespace mpsrun
