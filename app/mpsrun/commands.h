// Each command adds its flags, which fill in the job.
#pragma once

#include "options.h"
#include "suite/suite.h"

namespace mpsrun {

void add_run_command(CLI::App& app, Request& request);
void add_inspect_command(CLI::App& app, Request& request);
void add_check_command(CLI::App& app, Request& request);
void add_diff_command(CLI::App& app, Request& request);
void add_fix_command(CLI::App& app, Request& request);
void add_bench_command(CLI::App& app, Request& request);
void add_batch_command(CLI::App& app, Request& request);
void add_compare_command(CLI::App& app, Request& request);
void add_chat_command(CLI::App& app, Request& request);
void add_export_command(CLI::App& app, Request& request);
void add_test_command(CLI::App& app, Request& request);
void add_doctor_command(CLI::App& app, Request& request);
void add_print_command(CLI::App& app, Request& request);

// For suites, whose keys are the long flags of `run`. Throws BadInput.
Job parse_run_flags(const std::string& model, const std::vector<std::string>& flags);
std::vector<FlagKey> run_flag_keys();

}  // namespace mpsrun
