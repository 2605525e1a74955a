#include <dlfcn.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <fstream>

#include "base/text.h"
#include "device/host.h"

namespace mpsrun {

namespace {

std::string read_chip_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return std::string(trim(line.substr(line.find(':') + 1)));
  }
  return "unnamed processor";
}

}  // namespace

std::string chip_name() {
  static const std::string name = read_chip_name();
  return name;
}

std::string system_name() {
  utsname system{};
  uname(&system);
  return concat(static_cast<const char*>(system.sysname), ' ', static_cast<const char*>(system.release));
}

std::string macos_version() { return {}; }

bool is_translated() { return false; }

int64_t memory_bytes() {
  int64_t virtual_pages = 0;
  int64_t resident_pages = 0;
  int64_t file_pages = 0;
  std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages >> file_pages;
  return (resident_pages - file_pages) * sysconf(_SC_PAGESIZE);
}

void return_free_memory() {
  // The BLAS of libtorch on x86 keeps its largest work space for each thread.
  static const auto free_blas_buffers = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, "MKL_Free_Buffers"));
  if (free_blas_buffers != nullptr) free_blas_buffers();
  malloc_trim(0);
}

int64_t peak_memory_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return int64_t{usage.ru_maxrss} * 1024;
}

const char* loader_origin() { return "$ORIGIN"; }

}  // namespace mpsrun
