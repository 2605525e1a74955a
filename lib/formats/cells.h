// The text of a table, split into cells.
#pragma once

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

// Splits at tabs, semicolons, bars, commas or runs of spaces: the first of them that the last row has. Throws BadInput.
Cells split_cells(std::string_view text);

}  // namespace mpsrun
