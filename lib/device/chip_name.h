#pragma once

#include <string>

namespace mpsrun {

// The processor's name, such as "Apple M2". On Apple silicon it names the GPU too.
std::string chip_name();

}  // namespace mpsrun
