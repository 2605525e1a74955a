#include <fstream>

#include "device/chip_name.h"
#include "protocol/text.h"

namespace mpsrun {

std::string chip_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return std::string(trim(line.substr(line.find(':') + 1)));
  }
  return "unnamed processor";
}

}  // namespace mpsrun
