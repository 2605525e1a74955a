#include "batch/line_reader.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "base/waiting.h"

namespace mpsrun {
namespace {

Error unreadable(const std::string& path) {
  return {ExitCode::BadInput, concat("cannot read ", path, ": ", std::strerror(errno))};
}

}  // namespace

bool is_stream(const std::string& path) {
  std::error_code ignored;
  return path == "-" || std::filesystem::is_other(path, ignored);
}

LineReader::LineReader(const std::string& path, uint64_t longest)
    : path_(path),
      longest_(longest),
      file_(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path.c_str(), O_RDONLY | O_CLOEXEC)),
      is_pipe_(is_stream(path)) {
  if (file_.number() < 0) throw unreadable(path);
}

// A file may grow. If it is saved over in place, what follows does not continue what was read.
void LineReader::require_only_appended() {
  struct stat now{};
  if (is_pipe_ || fstat(file_.number(), &now) != 0) return;
  const off_t size_before = std::exchange(size_, now.st_size);
  std::string again(last_block_.size(), '\0');
  const bool has_last_block =
      pread(file_.number(), again.data(), again.size(), offset_ - std::ssize(again)) == std::ssize(again) &&
      again == last_block_;
  if (!has_last_block || now.st_size < size_before)
    throw Error(ExitCode::BadInput, path_ + " changed while it was being read");
}

bool LineReader::read_more() {
  if (ended_ || (is_pipe_ && !wait_for_input({file_.number()}, 0).front())) return false;
  std::array<char, 65536> block{};
  const ssize_t count = read(file_.number(), block.data(), block.size());
  if (count < 0) {
    if (errno == EINTR || errno == EAGAIN) return false;
    throw unreadable(path_);
  }
  require_only_appended();
  offset_ += count;
  if (!is_pipe_) last_block_.assign(block.data(), static_cast<size_t>(count));
  buffer_.erase(0, start_);
  searched_ -= std::exchange(start_, 0);
  if (buffer_.size() > longest_) buffer_.resize(searched_ = longest_ + 1);
  buffer_.append(block.data(), static_cast<size_t>(count));
  ended_ = count == 0;
  return !ended_;
}

std::optional<std::string> LineReader::next() {
  do {
    const size_t newline = buffer_.find('\n', searched_);
    searched_ = newline == std::string::npos ? buffer_.size() : newline + 1;
    if (newline != std::string::npos) {
      const size_t start = std::exchange(start_, searched_);
      return buffer_.substr(start, newline - start);
    }
  } while (read_more());
  return std::nullopt;
}

std::string LineReader::take_rest() { return buffer_.substr(std::exchange(start_, buffer_.size())); }

}  // namespace mpsrun
