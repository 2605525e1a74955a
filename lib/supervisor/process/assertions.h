// What a run must show beside right outputs.
#pragma once

#include "protocol/job.h"
#include "protocol/report.h"

namespace mpsrun {

// "logits=1x1000:float32", where the name, the dtype and any size, as "?", may be left out. Throws BadInput.
ExpectedShape parse_expected_shape(const std::string& text);

// Fails a report that has not failed yet. A speed that was not measured gets a warning, and never passes silently.
void check_assertions(const Assertions& assertions, Report& report);

}  // namespace mpsrun
