// Turns finished items into their lines and files.
#pragma once

#include "formats/output_file.h"
#include "jobs/batch/work.h"
#include "values/labels.h"

namespace mpsrun {

class Answerer {
 public:
  explicit Answerer(const Subject& subject);

  // For any thread. Throws CannotWrite, which ends the batch: an error line would hide the item from --resume.
  Answer answer(const Work& work, Findings& findings) const;

 private:
  std::string describe_outputs(const Work& work, Findings& findings) const;
  std::string save(const Work& work, size_t index, Findings& findings) const;

  const Job& job_;
  Ranking ranking_;
  MediaOutput media_;
};

}  // namespace mpsrun
