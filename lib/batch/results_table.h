// A batch's lines as one CSV table, for a spreadsheet.
#pragma once

#include <string>

namespace mpsrun {

// One row an item: its id, a column for each value, class or file that any item has, and its error.
void write_results_table(const std::string& lines, const std::string& table);

}  // namespace mpsrun
