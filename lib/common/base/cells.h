// The text of a table, split into cells.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mpsrun {

struct Row {
  size_t line = 0;  // From 1, as an editor shows it.
  std::vector<std::string> cells;
};

struct Cells {
  std::vector<Row> rows;  // Trimmed, and without the rows that are empty.
  char separator = ',';
};

// Takes one row after another. A quoted cell may hold line breaks.
class RowSplitter {
 public:
  // With '\n' as the separator, each row is one cell.
  RowSplitter(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  bool done() const { return rest_.empty(); }
  size_t line() const { return line_; }

  // Spaces around a cell are dropped, and those inside its quotes stay. Throws BadInput for a quote that is not closed
  // where a cell ends, and then goes on at the next line.
  Row next_row();

 private:
  bool skip(char c);
  void skip_line();
  std::string_view take(size_t count);
  std::optional<std::string> next_cell();

  std::string_view rest_;
  char separator_;
  size_t line_ = 1;
};

// A tab, a semicolon, a bar, a comma or a space: the first of them that the last row has.
char separator_of(std::string_view text);

// Splits at that, or at runs of spaces. Throws BadInput.
Cells split_cells(std::string_view text);

}  // namespace mpsrun
