// A benchmark as one page that needs nothing else.
#pragma once

#include "protocol/report.h"

namespace mpsrun {

std::string bench_html(const Report& report);

}  // namespace mpsrun
