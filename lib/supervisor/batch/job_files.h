// The files that each new worker of a batch reads again. All workers must find the same in them.
#pragma once

#include <map>

#include "base/whole_file.h"
#include "protocol/job.h"

namespace mpsrun {

class JobFiles {
 public:
  explicit JobFiles(const Job& job);

  // A copy, since training may save over the model while the batch runs. Empty if there is no room for one.
  std::string model_copy() const { return model_.path().string(); }

  // Throws BadInput.
  void require_unchanged() const;

 private:
  TemporaryCopy model_;
  std::map<std::string, std::string> stamps_;
};

}  // namespace mpsrun
