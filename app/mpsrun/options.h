// The groups of flags that commands share.
#pragma once

#include <CLI/App.hpp>

#include "protocol/job.h"

namespace mpsrun {

struct Presentation {
  bool json = false;
  bool verbose = false;
  bool quiet = false;
};

void add_input_options(CLI::App& command, Job& job);
void add_device_options(CLI::App& command, Job& job);
void add_comparison_options(CLI::App& command, Job& job);
void add_general_options(CLI::App& command, Job& job, Presentation& presentation);

// Accepts a whole number from `least` up.
CLI::Validator at_least(int least);

}  // namespace mpsrun
