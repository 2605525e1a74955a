#include <sys/sysctl.h>

#include <array>

#include "device/chip_name.h"

namespace mpsrun {

std::string chip_name() {
  std::array<char, 256> name{};
  size_t size = name.size() - 1;
  return sysctlbyname("machdep.cpu.brand_string", name.data(), &size, nullptr, 0) == 0 ? name.data()
                                                                                       : "unnamed processor";
}

}  // namespace mpsrun
