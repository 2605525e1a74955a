#include "batch/line_reader.h"

#include <fcntl.h>
#include <poll.h>

#include <array>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"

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

bool LineReader::read_more() {
  pollfd source{file_.number(), POLLIN, 0};
  if (ended_ || (is_pipe_ && poll(&source, 1, 0) <= 0)) return false;
  std::array<char, 65536> block{};
  const ssize_t count = read(file_.number(), block.data(), block.size());
  if (count < 0) {
    if (errno == EINTR || errno == EAGAIN) return false;
    throw unreadable(path_);
  }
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
