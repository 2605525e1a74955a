// The sections of the summary that are about speed.
#pragma once

#include "protocol/report.h"
#include "report/terminal.h"

namespace mpsrun {

void add_speed_sections(Page& page, const Report& report, bool complete);

}  // namespace mpsrun
