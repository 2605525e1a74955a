// The groups of flags that commands share.
#pragma once

#include <CLI/App.hpp>

#include "protocol/job.h"
#include "supervise/session.h"

namespace mpsrun {

struct Presentation {
  bool json = false;
  bool verbose = false;
  bool quiet = false;
};

using Perform = std::function<Report(const LogSink& log)>;

// What the command line asks for.
struct Request {
  Job job;
  Presentation presentation;
  Perform perform;
};

// A subcommand that sets `job.command` when it is chosen. Unless it has its own `perform`, one worker does the job.
CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& description, Command command,
                      Request& request, Perform perform = nullptr);

// One value each time that the flag is given, so that it never swallows MODEL.
CLI::Option* add_repeated(CLI::App& command, const std::string& flag, std::vector<std::string>& values,
                          const std::string& help);

// A flag that takes values between commas, and may be repeated.
CLI::Option* add_list(CLI::App& command, const std::string& flag, std::vector<std::string>& values,
                      const std::string& help);

// A flag that takes a number from 0 up.
CLI::Option* add_amount(CLI::App& command, const std::string& flag, const std::function<void(double)>& set,
                        const std::string& help);

// One or more positional paths, taken as they are.
void add_paths(CLI::App& command, const std::string& name, std::vector<std::string>& paths, const std::string& help);

void add_input_options(CLI::App& command, Job& job);
void add_device_option(CLI::App& command, Job& job,
                       const std::string& help = "auto (default), mps, cuda[:N], cpu or mps-emulated");
void add_presentation_options(CLI::App& command, Job& job);
void add_adaptation_options(CLI::App& command, Job& job);
void add_timing_options(CLI::App& command, Job& job);
void add_comparison_options(CLI::App& command, Job& job);
void add_general_options(CLI::App& command, Job& job, Presentation& presentation);

// Accepts a whole number from `least` up.
CLI::Validator at_least(int least);

CLI::Validator device_name();

}  // namespace mpsrun
