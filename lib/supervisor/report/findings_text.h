// Findings as lines for a terminal.
#pragma once

#include "protocol/finding.h"
#include "report/terminal.h"

namespace mpsrun {

// Unless it is to be `complete`, findings that say the same of several lines share one row, and so do the devices that
// were set right. Of any other kind only the first few are shown, but every operator that leaves the GPU is.
Rows finding_rows(const Findings& findings, Severity severity, bool complete);

}  // namespace mpsrun
