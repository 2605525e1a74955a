// The groups of flags that commands share.
#pragma once

#include <CLI/App.hpp>

#include "batch/request.h"
#include "protocol/job.h"

namespace mpsrun {

struct Presentation {
  bool json = false;
  bool verbose = false;
  bool quiet = false;
};

// What the command line asks for.
struct Request {
  Job job;
  Presentation presentation;
  std::vector<std::string> models;  // For a command that takes several, in place of `job.model`.
  BatchRequest batch;
};

// A subcommand that sets `job.command` when it is chosen.
CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& description, Command command,
                      Job& job);

// One or more positional paths, taken as they are.
void add_paths(CLI::App& command, const std::string& name, std::vector<std::string>& paths, const std::string& help);

void add_input_options(CLI::App& command, Job& job);
void add_device_option(CLI::App& command, Job& job,
                       const std::string& help = "auto (default), mps, cuda[:N], cpu or mps-emulated");
void add_presentation_options(CLI::App& command, Job& job);
void add_adaptation_options(CLI::App& command, Job& job);
void add_comparison_options(CLI::App& command, Job& job);
void add_general_options(CLI::App& command, Job& job, Presentation& presentation);

// Accepts a whole number from `least` up.
CLI::Validator at_least(int least);

}  // namespace mpsrun
