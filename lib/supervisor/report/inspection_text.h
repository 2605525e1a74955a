// The sections that `inspect` adds to the summary.
#pragma once

#include "protocol/report.h"
#include "report/terminal.h"

namespace mpsrun {

// The file and its methods.
void add_file_sections(Page& page, const ModelInfo& model, const Inspection& inspection);

// Weights, state, operators, modules and code. Unless `complete`, only the top of the module tree.
void add_content_sections(Page& page, const Inspection& inspection, bool complete);

}  // namespace mpsrun
