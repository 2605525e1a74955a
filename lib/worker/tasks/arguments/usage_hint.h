// The command line that a user must complete, when the inputs cannot be found.
#pragma once

#include "graph/import/loaded_model.h"

namespace mpsrun {

// The signature, and the command line with the `given` -i flags and a blank for each of these parameters.
std::string usage_hint(const LoadedModel& model, const std::vector<std::string>& given,
                       const std::vector<std::string>& blanks);

}  // namespace mpsrun
