// Has Python export a model: the one thing that mpsrun does not do itself.
#pragma once

#include "protocol/job.h"
#include "protocol/report.h"

namespace mpsrun {

// The variable MPSRUN_PYTHON comes before `linked_python`. Python's progress goes to standard error.
Report export_with_python(const Job& job, const std::string& linked_python, bool quiet);

}  // namespace mpsrun
