// Which files in --output-dir a batch may replace when it is resumed.
#pragma once

#include <set>

#include "base/descriptor.h"
#include "batch/result_files.h"
#include "protocol/item.h"

namespace mpsrun {

// An item's files are written before its line, so it claims their stem first. Its members throw CannotWrite.
class OwnOutputs {
 public:
  explicit OwnOutputs(const ResultFiles& files) : files_(files) {}

  // Claims wait for one of these two. The ids are those of the lines that name files.
  void resume(std::set<std::string> ids);
  void clear();

  bool has_files_of(const Item& item) const { return stems_.contains(item.file_stem) || ids_.contains(item.id); }
  void claim(const Item& item);

 private:
  void start_with(const std::string& text);

  const ResultFiles& files_;
  std::set<std::string> stems_;  // Of earlier runs, as the ids are.
  std::set<std::string> ids_;
  Descriptor list_;
  std::string unwritten_;
};

}  // namespace mpsrun
