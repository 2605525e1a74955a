#include "batch/row_reader.h"

#include "base/limits.h"
#include "base/text.h"

namespace mpsrun {

bool RowReader::is_line_end(uint64_t offset) const {
  const int byte = file_->at(offset);
  return byte == '\n' || byte == '\r' || byte == FileWindow::past_end;
}

// Returns false if nothing closes them.
bool RowReader::pass_quotes(Extent& extent) const {
  FileWindow& file = *file_;
  while (file.at(extent.end) == '"') {
    for (int previous = 0, byte = 0; (byte = file.at(++extent.end)) != '"'; previous = byte) {
      if (byte == FileWindow::past_end) return false;
      if (byte == '\r' || (byte == '\n' && previous != '\r')) ++extent.line_breaks;
    }
    ++extent.end;
  }
  return true;
}

// Nothing if it opens a quote that is not closed where a cell ends.
std::optional<RowReader::Extent> RowReader::extent_of_row() const {
  FileWindow& file = *file_;
  for (Extent extent{offset_};; ++extent.end) {
    while (file.at(extent.end) == ' ') ++extent.end;
    const size_t breaks_before = extent.line_breaks;
    if (!pass_quotes(extent)) return std::nullopt;
    const bool spans_lines = extent.line_breaks > breaks_before;
    for (; !is_line_end(extent.end) && file.at(extent.end) != separator_; ++extent.end) {
      if (spans_lines && file.at(extent.end) != ' ' && file.at(extent.end) != '\t') return std::nullopt;
    }
    if (is_line_end(extent.end)) return extent;
  }
}

void RowReader::go_past(const Extent& extent) {
  offset_ = extent.end;
  if (file_->at(offset_) == '\r') ++offset_;
  if (file_->at(offset_) == '\n') ++offset_;
  line_ += extent.line_breaks + 1;
}

RowOrDefect RowReader::next() {
  const uint64_t start = offset_;
  const size_t line = line_;
  const std::optional<Extent> extent = extent_of_row();
  if (!extent) {
    Extent first_line{start};
    while (!is_line_end(first_line.end)) ++first_line.end;
    go_past(first_line);
    return {{line, {}}, Error(ExitCode::BadInput, concat("row ", line, " opens a quote that nothing closes"))};
  }
  go_past(*extent);
  try {
    require_within(Limit::LineBytes, extent->end - start);
  } catch (const Error& error) {
    return {{line, {}}, error.about(concat("row ", line))};
  }
  const std::string text = file_->read(start, extent->end - start);
  return {{line, RowSplitter(text, separator_).next_row().cells}};
}

}  // namespace mpsrun
