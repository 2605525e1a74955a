// The file beside a batch's results that says what each answered item was, so that --resume notices an edit.
#pragma once

#include <map>
#include <string>

#include "base/descriptor.h"

namespace mpsrun {

// A line has the fingerprints of an id and of its input. It is written before the result, and found again by the id,
// so results may be cut short or have lines deleted. Results from before this file existed have no entries.
class InputLog {
 public:
  explicit InputLog(std::string path) : path_(std::move(path)) {}

  // Reads the entries of an earlier run.
  void read();

  // The input of the next earlier result with this id, or empty. Only entries that were taken are kept.
  std::string take(const std::string& id);

  // These throw CannotWrite.
  void start_writing();
  void add(const std::string& id, const std::string& input) const;

 private:
  std::string path_;
  std::multimap<std::string, std::string> earlier_;
  std::string kept_;
  Descriptor file_;
};

}  // namespace mpsrun
