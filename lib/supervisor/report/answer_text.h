// An answer, and what `compare` found, for a terminal.
#pragma once

#include "protocol/report.h"
#include "report/terminal.h"

namespace mpsrun {

Rows answer_rows(const TaskAnswer& answer);
Rows generation_rows(const Generation& generation);

void add_compare_sections(Page& page, const Report& report);

}  // namespace mpsrun
