// A FileGuard for a batch, whose items name further files to read, and to write under --output-dir.
#pragma once

#include <unordered_map>

#include "batch/request.h"
#include "process/file_guard.h"
#include "protocol/item.h"

namespace mpsrun {

// Its members throw BadInput.
class BatchGuard {
 public:
  BatchGuard(const BatchRequest& request, const Job& job);

  // Whether a file exists that the batch may replace. If so, all items should be seen before the first one runs.
  bool has_files_at_stake() const { return has_results_ || !earlier_outputs_.empty(); }

  void reads(const std::string& path);

  // Returns whether --output-dir had files of the item's stem before the batch.
  bool writes_outputs_of(const Item& item);

  // The same for a .txt or .png file, if no format is named. Only the worker knows whether the model writes one.
  bool had_answer_of(const Item& item) const { return stems_of_answers_.contains(item.file_stem); }

 private:
  FileGuard guard_;
  bool has_results_ = false;
  std::unordered_map<std::string, std::vector<std::string>> earlier_outputs_;  // By stem, until the guard has them.
  std::set<std::string> stems_of_answers_;
};

}  // namespace mpsrun
