#include "base/file_window.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/text.h"

namespace mpsrun {
namespace {

constexpr uint64_t window_bytes = 65536;
constexpr uint64_t largest_read = uint64_t{1} << 30U;  // macOS refuses 2 GiB or more.

// Linux and macOS name the field differently.
int64_t time_of_last_write(const auto& status) {
  const auto in_nanoseconds = [](const timespec& time) { return time.tv_sec * int64_t{1'000'000'000} + time.tv_nsec; };
  if constexpr (requires { status.st_mtimespec; }) {
    return in_nanoseconds(status.st_mtimespec);
  } else {
    return in_nanoseconds(status.st_mtim);
  }
}

Error cannot_read(const std::string& name, std::string_view cause) {
  return {ExitCode::BadInput, concat("cannot read ", name, ": ", cause)};
}

}  // namespace

FileWindow::FileWindow(const std::string& path)
    : name_(path == "-" ? "stdin" : path),
      file_(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                        : open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)) {
  struct stat status{};
  if (file_.number() < 0 || fstat(file_.number(), &status) != 0) throw cannot_read(name_, std::strerror(errno));
  if (!S_ISREG(status.st_mode)) throw cannot_read(name_, "it is not a regular file");
  size_ = status.st_size;
  written_ = time_of_last_write(status);
}

std::string FileWindow::read(uint64_t offset, uint64_t count) const {
  count = std::min(count, size_ - std::min(offset, size_));
  if (offset >= block_start_ && offset + count <= block_start_ + block_.size())
    return block_.substr(offset - block_start_, count);
  std::string bytes(count, '\0');
  uint64_t done = 0;
  while (done < count) {
    const ssize_t got =
        pread(file_.number(), &bytes[done], std::min(count - done, largest_read), static_cast<off_t>(offset + done));
    if (got == 0) break;
    if (got < 0 && errno != EINTR) throw cannot_read(name_, std::strerror(errno));
    if (got > 0) done += got;
  }
  struct stat now{};
  const bool is_unchanged = done == count && fstat(file_.number(), &now) == 0 && std::cmp_equal(now.st_size, size_) &&
                            time_of_last_write(now) == written_;
  if (!is_unchanged) throw Error(ExitCode::BadInput, name_ + " changed while it was being read");
  return bytes;
}

void FileWindow::move_to(uint64_t offset) {
  const uint64_t start = offset - offset % window_bytes;
  block_ = read(start, window_bytes);
  block_start_ = start;
}

}  // namespace mpsrun
