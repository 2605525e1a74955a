// Has Python export a model: the one thing that mpsrun does not do itself.
#pragma once

#include "process/worker_link.h"

namespace mpsrun {

// The variable MPSRUN_PYTHON comes before `linked_python`. Python's progress goes to standard error.
// Under --dtype or --quantize, `fix` then makes the final file of Python's.
Report export_model(const Job& job, const std::string& linked_python, bool quiet, const LogSink& log);

// For `fix` and `diff`, whose workers start it.
std::vector<std::string> rewriter_command(const std::string& linked_python);

}  // namespace mpsrun
