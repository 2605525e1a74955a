#include <sys/resource.h>
#include <sys/sysctl.h>

#include <array>

#include "device/host.h"

namespace mpsrun {
namespace {

std::string system_text(const char* name, const char* unknown) {
  std::array<char, 256> text{};
  size_t size = text.size() - 1;
  return sysctlbyname(name, text.data(), &size, nullptr, 0) == 0 ? text.data() : unknown;
}

}  // namespace

std::string chip_name() { return system_text("machdep.cpu.brand_string", "unnamed processor"); }

std::string system_name() { return "macOS " + system_text("kern.osproductversion", "of unknown version"); }

bool is_translated() {
  int translated = 0;
  size_t size = sizeof translated;
  return sysctlbyname("sysctl.proc_translated", &translated, &size, nullptr, 0) == 0 && translated == 1;
}

int64_t peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

}  // namespace mpsrun
