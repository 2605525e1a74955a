#include "batch/job_files.h"

#include "base/file.h"
#include "process/file_guard.h"

namespace mpsrun {

JobFiles::JobFiles(const Job& job) : model_(job.model) {
  std::set<std::string> files = files_read_by(job);
  if (!model_.path().empty()) files.erase(job.model);
  for (const std::string& file : files) stamps_[file] = file_stamp(file);
}

void JobFiles::require_unchanged() const {
  for (const auto& [file, stamp] : stamps_) {
    if (file_stamp(file) != stamp)
      throw Error(ExitCode::BadInput, file + " changed during the batch, and a new worker would have to read it",
                  "Put it back, and add --resume.");
  }
}

}  // namespace mpsrun
