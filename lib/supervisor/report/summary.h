// The report for a person to read.
#pragma once

#include <string>

#include "protocol/report.h"

namespace mpsrun {

struct SummaryOptions {
  bool colour = false;
  bool complete = false;  // Shorten no list.
};

std::string render_summary(const Report& report, const SummaryOptions& options);

// What went wrong, in a few lines; nothing if nothing did.
std::string render_error(const Report& report, const SummaryOptions& options);

}  // namespace mpsrun
