// A model with a parameter such as `sr` gets its recordings at that rate.
#pragma once

#include "data/inputs/bind.h"

namespace mpsrun {

// Resamples those that `reader` has read. Throws BadInput if --sample-rate asks for another rate.
void convert_to_told_rate(const c10::FunctionSchema& schema, Given& given, ValueReader& reader);

}  // namespace mpsrun
