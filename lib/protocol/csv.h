// Cells of the CSV files that mpsrun writes.
#pragma once

#include <string>
#include <string_view>

namespace mpsrun {

// Quoted where it must be. Text that a spreadsheet would take for a formula gets an apostrophe in front.
std::string csv_text(std::string_view text);

}  // namespace mpsrun
