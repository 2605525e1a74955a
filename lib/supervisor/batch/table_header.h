// Finds the header of a table by the name of one of its columns.
#pragma once

#include "base/cells.h"

namespace mpsrun {

struct NamedHeader {
  Row row;
  char separator = ',';
};

// Whether the cell names the column, in any case.
bool names_column(const std::string& cell, const std::string& column);

bool is_blank_row(const Row& row);

// `start` is the start of the table. Titles may stand above the header, and may have the name in them too. Throws
// BadInput if no row has it, or if two may be the header.
NamedHeader header_naming(const std::string& column, std::string_view start);

}  // namespace mpsrun
