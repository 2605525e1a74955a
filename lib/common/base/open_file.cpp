#include "base/open_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <system_error>

namespace mpsrun {
namespace {

int64_t in_nanoseconds(const timespec& time) { return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec; }

// Linux and macOS name the fields differently.
std::pair<timespec, timespec> times_of_write_and_change(const auto& status) {
  if constexpr (requires { status.st_mtimespec; }) {
    return {status.st_mtimespec, status.st_ctimespec};
  } else {
    return {status.st_mtim, status.st_ctim};
  }
}

}  // namespace

OpenFile::OpenFile(Descriptor file) : file_(std::move(file)), opened_(status()) {}

OpenFile::Status OpenFile::status() const {
  struct stat found{};
  if (number() < 0 || fstat(number(), &found) != 0) throw std::system_error(errno, std::generic_category());
  const auto [written, changed] = times_of_write_and_change(found);
  return {static_cast<uint64_t>(found.st_size), found.st_nlink, in_nanoseconds(written), in_nanoseconds(changed)};
}

bool OpenFile::was_written() const {
  const Status now = status();
  return now.size != opened_.size || now.written != opened_.written;
}

bool OpenFile::has_changed() const {
  const Status now = status();
  const bool was_linked_or_unlinked = now.links != opened_.links;
  return now.changed != opened_.changed && (!was_linked_or_unlinked || was_written());
}

std::shared_ptr<char> OpenFile::map() const {
  void* start = mmap(nullptr, size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, number(), 0);
  if (start == MAP_FAILED) return nullptr;
  return {static_cast<char*>(start), [bytes = size()](char* mapped) { munmap(mapped, bytes); }};
}

}  // namespace mpsrun
