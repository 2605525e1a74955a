// The command line that a user must complete, when the inputs cannot be found.
#pragma once

#include "jobs/subject.h"

namespace mpsrun {

// The signature, and the command line with a blank for each of these parameters.
std::string command_to_complete(const Subject& subject, const std::vector<std::string>& blanks);

}  // namespace mpsrun
