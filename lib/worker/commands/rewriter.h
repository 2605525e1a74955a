// The Python that writes .pt2 files for `fix` and `diff`: app/exporter/rewrite.py, with a folder to work in.
#pragma once

#include "base/json.h"
#include "base/whole_file.h"
#include "data/tensor/nested.h"
#include "protocol/job.h"
#include "protocol/progress.h"

namespace mpsrun {

class Rewriter {
 public:
  Rewriter(const Job& job, const Progress& progress) : job_(job), progress_(progress) {}

  // Returns the file's name, for a request.
  std::string hand_over(const Leaves& values);

  // Throws what Python reports.
  void run(Json request) const;

  // After that: the new file, and what it gave on a device.
  std::filesystem::path written() const { return folder_.required_path() / "model.pt2"; }
  std::vector<c10::IValue> outputs_for(const std::string& inputs, const std::string& device) const;

  // Whole, or not at all.
  void keep_as(const std::filesystem::path& path) const;

 private:
  const Job& job_;
  const Progress& progress_;
  TemporaryFolder folder_;
  int64_t files_ = 0;
};

}  // namespace mpsrun
