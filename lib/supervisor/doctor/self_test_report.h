// The end of `doctor --self-test`: whole models, the verdict, and the file for a bug report.
#pragma once

#include "process/worker_link.h"

namespace mpsrun {

// Takes the report of the operators' checks. The file is `job.output`, or else has a usual name in the working folder.
Report finish_self_test(Report report, const Job& job, const LogSink& log);

}  // namespace mpsrun
