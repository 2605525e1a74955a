// A regular file that is held open, and that notices when it is written to.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/descriptor.h"

namespace mpsrun {

class OpenFile {
 public:
  // Throws std::system_error.
  explicit OpenFile(Descriptor file);

  int number() const { return file_.number(); }
  uint64_t size() const { return opened_.size; }

  // Since it was opened. Another file that takes its name changes nothing.
  bool was_written() const;

  // Also sees a write whose time was set back, as cp -p does, and takes a change of name or permissions for one.
  bool has_changed() const;

  // All of it, until the last copy of the pointer is gone. A write goes to a private copy of its page. Another
  // program's write to the file shows, so ask `has_changed` after reading. Null if the file cannot be mapped.
  std::shared_ptr<char> map() const;

 private:
  struct Status {
    uint64_t size = 0;
    uint64_t links = 0;
    int64_t written = 0;  // In nanoseconds. A program can set this time back, and not the next.
    int64_t changed = 0;
  };

  Status status() const;

  Descriptor file_;
  Status opened_;
};

}  // namespace mpsrun
