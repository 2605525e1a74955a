#include <mach-o/dyld.h>

#include <string>

#include "process/own_path.h"

namespace mpsrun {

std::filesystem::path own_path() {
  uint32_t size = 0;
  _NSGetExecutablePath(nullptr, &size);
  std::string path(size, '\0');
  _NSGetExecutablePath(path.data(), &size);
  return std::filesystem::canonical(path.c_str());
}

}  // namespace mpsrun
