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

Error cannot_read(const std::string& name, std::string_view cause) {
  return {ExitCode::BadInput, concat("cannot read ", name, ": ", cause)};
}

OpenFile open_regular_file(const std::string& path, const std::string& name) {
  Descriptor file(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                              : open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status{};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) throw cannot_read(name, std::strerror(errno));
  if (!S_ISREG(status.st_mode)) throw cannot_read(name, "it is not a regular file");
  return OpenFile(std::move(file));
}

}  // namespace

FileWindow::FileWindow(const std::string& path)
    : name_(path == "-" ? "stdin" : path), file_(open_regular_file(path, name_)), size_(file_.size()) {}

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
  if (done != count || file_.was_written()) throw Error(ExitCode::BadInput, name_ + " changed while it was being read");
  return bytes;
}

void FileWindow::move_to(uint64_t offset) {
  const uint64_t start = offset - offset % window_bytes;
  block_ = read(start, window_bytes);
  block_start_ = start;
}

}  // namespace mpsrun
