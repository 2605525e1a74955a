#include <libproc.h>
#include <malloc/malloc.h>
#include <sys/resource.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include <array>

#include "device/host.h"

namespace mpsrun {
namespace {

std::string system_text(const char* name, const char* unknown) {
  std::array<char, 256> text{};
  size_t size = text.size() - 1;
  return sysctlbyname(name, text.data(), &size, nullptr, 0) == 0 ? text.data() : unknown;
}

// The resident size of getrusage leaves out Metal's buffers.
rusage_info_v4 own_usage() {
  rusage_info_v4 usage{};
  proc_pid_rusage(getpid(), RUSAGE_INFO_V4, reinterpret_cast<rusage_info_t*>(&usage));
  return usage;
}

}  // namespace

std::string chip_name() { return system_text("machdep.cpu.brand_string", "unnamed processor"); }

std::string system_name() { return "macOS " + macos_version(); }

std::string macos_version() { return system_text("kern.osproductversion", "0"); }

bool is_translated() {
  int translated = 0;
  size_t size = sizeof translated;
  return sysctlbyname("sysctl.proc_translated", &translated, &size, nullptr, 0) == 0 && translated == 1;
}

int64_t memory_bytes() { return static_cast<int64_t>(own_usage().ri_phys_footprint); }

int64_t peak_memory_bytes() { return static_cast<int64_t>(own_usage().ri_lifetime_max_phys_footprint); }

void return_free_memory() { malloc_zone_pressure_relief(nullptr, 0); }

const char* loader_origin() { return "@loader_path"; }

}  // namespace mpsrun
