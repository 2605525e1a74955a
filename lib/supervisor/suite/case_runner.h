// Runs a suite's cases one after another, and judges each.
#pragma once

#include <map>

#include "process/supervise.h"
#include "suite/suite.h"

namespace mpsrun {

class CaseRunner {
 public:
  explicit CaseRunner(const LogSink& log) : supervisor_(log) {}

  // The report has the case's `name` and `status`.
  Report run(const Case& subject, Job job);

 private:
  const DeviceHealth& health_of(const Job& job, const std::string& device);
  Report perform(const Case& subject, Job job);

  Supervisor supervisor_;
  std::map<std::string, DeviceHealth> devices_;
};

}  // namespace mpsrun
