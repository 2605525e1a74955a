// The lines of a file or a pipe, without ever waiting for one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/descriptor.h"

namespace mpsrun {

class LineReader {
 public:
  // "-" is standard input. Throws BadInput.
  explicit LineReader(const std::string& path, uint64_t longest = UINT64_MAX);

  // The next whole line, without its newline. Nothing at the end, or if none has arrived yet.
  // Of a line that is longer than `longest`, some is lost, but it stays too long.
  std::optional<std::string> next();

  bool ended() const { return ended_; }
  int descriptor() const { return file_.number(); }

  // At the end: what follows the last newline.
  std::string take_rest();

 private:
  bool read_more();
  void require_only_appended();

  std::string path_;
  uint64_t longest_;
  Descriptor file_;
  bool is_pipe_;
  off_t size_ = 0;
  off_t offset_ = 0;
  std::string last_block_;  // It ends at the offset.
  std::string buffer_;
  size_t start_ = 0;
  size_t searched_ = 0;
  bool ended_ = false;
};

// Whether the path can be read only once.
bool is_stream(const std::string& path);

}  // namespace mpsrun
