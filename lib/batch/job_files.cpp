#include "batch/job_files.h"

#include "base/file.h"
#include "base/text.h"

namespace mpsrun {

std::string file_of_input(const std::string& input) { return input.substr(input.find('=') + 1); }

JobFiles::JobFiles(const Job& job) : model_(job.model) {
  std::vector<std::string> files = texts_of(job.inputs, file_of_input);
  files.insert(files.end(), job.libraries.begin(), job.libraries.end());
  files.insert(files.end(), {job.labels, job.text.tokenizer});
  for (const Job& side : job.compared) files.push_back(side.model);
  if (model_.path().empty()) files.push_back(job.model);
  for (const std::string& file : files) stamps_[expand_home(file).string()] = file_stamp(expand_home(file));
}

void JobFiles::require_unchanged() const {
  for (const auto& [file, stamp] : stamps_) {
    if (file_stamp(file) != stamp)
      throw Error(ExitCode::BadInput, file + " changed during the batch, and a new worker would have to read it",
                  "Put it back, and add --resume.");
  }
}

}  // namespace mpsrun
