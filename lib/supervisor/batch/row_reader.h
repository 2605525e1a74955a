// The rows of a table in a file, of which only one is held at a time.
#pragma once

#include <memory>

#include "base/cells.h"
#include "base/error.h"
#include "base/file_window.h"

namespace mpsrun {

struct RowOrDefect {
  Row row;  // Without cells, if it has a defect.
  std::optional<Error> defect{};
};

// A copy goes on from the same row.
class RowReader {
 public:
  RowReader() = default;
  RowReader(std::shared_ptr<FileWindow> file, uint64_t start, char separator)
      : file_(std::move(file)), offset_(start), separator_(separator) {}

  bool done() const { return offset_ >= file_->size(); }
  size_t line() const { return line_; }
  char separator() const { return separator_; }

  // As RowSplitter reads it. One that is over the limit is not read. Throws BadInput if the file cannot be read.
  RowOrDefect next();

 private:
  struct Extent {
    uint64_t end = 0;
    size_t line_breaks = 0;
  };

  bool is_line_end(uint64_t offset) const;
  bool pass_quotes(Extent& extent) const;
  std::optional<Extent> extent_of_row() const;
  void go_past(const Extent& extent);

  std::shared_ptr<FileWindow> file_;
  uint64_t offset_ = 0;
  char separator_ = ',';
  size_t line_ = 1;
};

}  // namespace mpsrun
