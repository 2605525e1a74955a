#include "jobs/opening.h"

#include "base/text.h"
#include "device/mps_rules.h"

namespace mpsrun {

std::unique_ptr<Device> open_reported_device(const std::string& name, const Job& job, Progress& progress) {
  progress.enter(Stage::Probe);
  if (!job.macos.empty()) {
    const std::vector<std::string> parts = split(job.macos + ".0", '.');
    mps_rules::set_macos_version({std::stoi(parts[0]), std::stoi(parts[1])});
  }
  std::unique_ptr<Device> device = open_device(name, progress.report.findings);
  progress.report.device = device->info();
  return device;
}

}  // namespace mpsrun
