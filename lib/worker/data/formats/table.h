// Tables of numbers, as spreadsheets and scripts save them. docs/files.md gives the rules.
#pragma once

#include <ATen/core/Tensor.h>

#include "base/cells.h"
#include "protocol/preprocessing.h"

namespace mpsrun {

struct Table {
  at::Tensor values;                 // Rows x columns, as int64 or float64.
  std::vector<std::string> columns;  // Empty if there is no header.
  std::string reading;               // What was skipped or assumed, for the report.
};

// Throws BadInput, naming the row and the cause.
Table read_table(Cells cells, const TableOptions& options);

}  // namespace mpsrun
