// The groups of flags that commands share.
#pragma once

#include <CLI/App.hpp>

#include "batch/request.h"
#include "flags.h"
#include "process/worker_link.h"
#include "protocol/job.h"

namespace mpsrun {

struct Presentation {
  bool json = false;
  bool verbose = false;
  bool quiet = false;

  bool shows_text() const { return !json && !quiet; }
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

void add_input_options(CLI::App& command, Job& job);
void add_text_options(CLI::App& command, Job& job, const std::string& group);  // Some of those.
CLI::Option* add_seed_option(CLI::App& command, Job& job);
void add_generation_options(CLI::App& command, Job& job);
void add_speech_options(CLI::App& command, Job& job, const std::string& group = "Generation");
void add_cutting_options(CLI::App& command, Cutting& cutting);

// With what the worker must know of the cutting. Throws BadInput if the flags disagree.
Job with_cutting(Job job, const BatchRequest& items);
void add_device_option(CLI::App& command, Job& job,
                       const std::string& help = "auto (default), mps, cuda[:N], cpu or mps-emulated");
void add_task_option(CLI::App& command, Job& job, const std::string& group);
void add_presentation_options(CLI::App& command, Job& job);
void add_engine_option(CLI::App& command, Job& job);
void add_weight_options(CLI::App& command, Job& job, const std::string& group);
void add_adaptation_options(CLI::App& command, Job& job);
void add_timing_options(CLI::App& command, Job& job);
void add_comparison_options(CLI::App& command, Job& job);
void add_general_options(CLI::App& command, Job& job, Presentation& presentation);

}  // namespace mpsrun
