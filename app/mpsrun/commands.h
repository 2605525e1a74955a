// Each command adds its flags, which fill in the job.
#pragma once

#include "options.h"

namespace mpsrun {

void add_run_command(CLI::App& app, Job& job, Presentation& presentation);

}  // namespace mpsrun
