#include "batch/batch_guard.h"

#include <filesystem>

#include "batch/result_files.h"

namespace mpsrun {

BatchGuard::BatchGuard(const BatchRequest& request, const Job& job) : guard_(guard_files_of(job)) {
  for (const std::string& file : ResultFiles(request.results, !job.batch.output_dir.empty()).all()) {
    guard_.writes(file, "--results");
    has_results_ = has_results_ || has_content(file);
  }
  for (const std::string& source : request.sources) guard_.reads(source);
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(job.batch.output_dir, absent)) {
    const std::string name = entry.path().filename().string();
    const std::string stem = name.substr(0, name.find('.'));
    if (name.ends_with('.' + job.batch.format_of_tensors())) earlier_outputs_[stem].push_back(entry.path().string());
    const bool may_be_answer = name.ends_with(".txt") || name.ends_with(".png");
    if (job.batch.output_format.empty() && may_be_answer) stems_of_answers_.insert(stem);
  }
}

// A later item's output may be this file, but only if it was there before.
void BatchGuard::reads(const std::string& path) {
  if (earlier_outputs_.empty()) {
    guard_.require_not_written(path);
  } else {
    guard_.reads(path);
  }
}

bool BatchGuard::writes_outputs_of(const Item& item) {
  const auto found = earlier_outputs_.find(item.file_stem);
  if (found == earlier_outputs_.end()) return false;
  for (const std::string& path : std::exchange(found->second, {})) guard_.writes(path, "--output-dir");
  return true;
}

}  // namespace mpsrun
