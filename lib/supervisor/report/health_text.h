// The sections of the summary that `doctor` fills.
#pragma once

#include "protocol/report.h"
#include "report/terminal.h"

namespace mpsrun {

void add_health_sections(Page& page, const Report& report, bool complete);

}  // namespace mpsrun
