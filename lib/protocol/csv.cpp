#include "protocol/csv.h"

#include "protocol/text.h"

namespace mpsrun {

std::string csv_text(std::string_view text) {
  const bool formula = text.find_first_of("\t\r") == 0 || trim(text).find_first_of("=+-@") == 0;
  std::string cell = concat(formula ? "'" : "", text);
  if (cell.find_first_of(",;\"\t\r\n") == std::string::npos) return cell;
  return concat('"', join(split(cell, '"'), "\"\""), '"');
}

}  // namespace mpsrun
