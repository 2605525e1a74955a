// The lines of a file or a pipe as the items of a batch: records, or texts.
#pragma once

#include "batch/line_reader.h"
#include "batch/request.h"
#include "protocol/item.h"

namespace mpsrun {

// Whether the file is JSON Lines, as its name or its first line shows. A pipe is taken for that.
bool holds_records(const std::string& path);

// The same for a source that is cut into rows, whose keys are then its columns. Throws BadInput.
bool has_records_for_rows(const std::string& path);

// Empty if the file cannot be read.
std::string first_line_of(const std::string& path);

class LineItems {
 public:
  // Throws BadInput.
  LineItems(const std::string& path, Cutting cutting);

  // Nothing at the end, or if a pipe has no whole line yet. Blank lines are skipped. Throws BadInput.
  std::optional<Item> next();

  bool ended() const { return has_taken_rest_; }
  int descriptor() const { return reader_.descriptor(); }

 private:
  std::optional<std::string> next_line();

  Cutting cutting_;
  LineReader reader_;
  std::string name_;
  bool is_stream_;
  int64_t line_ = 0;
  bool has_taken_rest_ = false;
};

}  // namespace mpsrun
