// What --quantize has saved and cost, as lines of a summary.
#pragma once

#include "protocol/quantization.h"
#include "report/terminal.h"

namespace mpsrun {

void add_quantization_sections(Page& page, const Quantization& quantization);

}  // namespace mpsrun
