// A regular file that is read at any offset, of which only one block is held.
#pragma once

#include <cstdint>
#include <string>

#include "base/open_file.h"

namespace mpsrun {

// Its members throw BadInput, also if the file is written to meanwhile.
class FileWindow {
 public:
  static constexpr int past_end = -1;

  // "-" is standard input.
  explicit FileWindow(const std::string& path);

  uint64_t size() const { return size_; }

  // The byte there, or `past_end`.
  int at(uint64_t offset) {
    if (offset >= size_) return past_end;
    if (offset - block_start_ >= block_.size()) move_to(offset);
    return static_cast<unsigned char>(block_[offset - block_start_]);
  }

  // Fewer at the end of the file.
  std::string read(uint64_t offset, uint64_t count) const;

 private:
  void move_to(uint64_t offset);

  std::string name_;
  OpenFile file_;
  uint64_t size_ = 0;
  std::string block_;
  uint64_t block_start_ = 0;
};

}  // namespace mpsrun
