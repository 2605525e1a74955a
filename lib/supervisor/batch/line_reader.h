// The lines of a file or a pipe, without ever waiting for one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/descriptor.h"

namespace mpsrun {

struct LineRules {
  uint64_t longest = UINT64_MAX;  // Of a longer line, only the start is held.
  bool ends_at_return = false;
};

class LineReader {
 public:
  // "-" is standard input. Throws BadInput.
  explicit LineReader(const std::string& path, const LineRules& rules = {});

  // The next whole line, without its newline. Nothing at the end, or if none has arrived yet.
  std::optional<std::string> next();

  bool ended() const { return ended_; }
  int descriptor() const { return file_.number(); }

  // At the end: what follows the last newline.
  std::string take_rest();

  // Of the last line that was taken, in full.
  uint64_t last_length() const { return last_length_; }

 private:
  bool read_more();
  void require_only_appended();
  size_t end_of_line_in(std::string_view bytes) const;
  uint64_t length_in_further_blocks() const;
  void gather(std::string_view part);

  std::string path_;
  LineRules rules_;
  Descriptor file_;
  bool is_pipe_;
  off_t size_ = 0;
  off_t offset_ = 0;
  std::string block_;  // It ends at the offset.
  size_t taken_ = 0;   // Of the block.
  std::string line_;
  uint64_t length_ = 0;  // Of the line so far.
  uint64_t last_length_ = 0;
  bool is_too_long_ = false;
  bool follows_return_ = false;
  bool ended_ = false;
};

// Whether the path can be read only once.
bool is_stream(const std::string& path);

}  // namespace mpsrun
