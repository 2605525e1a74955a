// The lines of a file or a pipe as the items of a batch: records, or texts.
#pragma once

#include <deque>

#include "batch/line_reader.h"
#include "protocol/item.h"

namespace mpsrun {

// Whether the file is JSON Lines, as its name or its first line shows. A pipe is taken for that.
bool holds_records(const std::string& path);

// Empty if the file cannot be read.
std::string first_line_of(const std::string& path);

class LineItems {
 public:
  // Throws BadInput.
  LineItems(const std::string& path, bool are_texts);

  // Nothing at the end, or if a pipe has no whole line yet. Blank lines are skipped. Throws BadInput.
  std::optional<Item> next();

  bool ended() const { return has_taken_rest_ && lines_.empty(); }
  int descriptor() const { return reader_.descriptor(); }

 private:
  bool read_more();

  LineReader reader_;
  std::string name_;
  bool are_texts_;
  std::deque<std::string> lines_;
  int64_t line_ = 0;
  bool has_taken_rest_ = false;
};

}  // namespace mpsrun
