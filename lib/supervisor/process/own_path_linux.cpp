#include "process/own_path.h"

namespace mpsrun {

std::filesystem::path own_path() { return std::filesystem::canonical("/proc/self/exe"); }

}  // namespace mpsrun
