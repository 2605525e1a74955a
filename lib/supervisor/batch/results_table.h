// A batch's lines as one CSV table, for a spreadsheet.
#pragma once

#include "batch/result_files.h"

namespace mpsrun {

// One row an item: its id, a column for each value, class or file that any item has, and its error.
void write_results_table(const ResultFiles& files);

}  // namespace mpsrun
