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

using Block = std::array<char, 65536>;

Error unreadable(const std::string& path) {
  return {ExitCode::BadInput, concat("cannot read ", path, ": ", std::strerror(errno))};
}

}  // namespace

bool is_stream(const std::string& path) {
  std::error_code ignored;
  return path == "-" || std::filesystem::is_other(path, ignored);
}

LineReader::LineReader(const std::string& path, const LineRules& rules)
    : path_(path),
      rules_(rules),
      file_(path == "-" ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path.c_str(), O_RDONLY | O_CLOEXEC)),
      is_pipe_(is_stream(path)) {
  if (file_.number() < 0) throw unreadable(path);
}

// A file may grow. If it is saved over in place, what follows does not continue what was read.
void LineReader::require_only_appended() {
  struct stat now{};
  if (is_pipe_ || fstat(file_.number(), &now) != 0) return;
  const off_t size_before = std::exchange(size_, now.st_size);
  std::string again(block_.size(), '\0');
  const bool has_last_block =
      pread(file_.number(), again.data(), again.size(), offset_ - std::ssize(again)) == std::ssize(again) &&
      again == block_;
  if (!has_last_block || now.st_size < size_before)
    throw Error(ExitCode::BadInput, path_ + " changed while it was being read");
}

bool LineReader::read_more() {
  if (ended_ || (is_pipe_ && !wait_for_input({file_.number()}, 0).front())) return false;
  Block block{};
  const ssize_t count = read(file_.number(), block.data(), block.size());
  if (count < 0) {
    if (errno == EINTR || errno == EAGAIN) return false;
    throw unreadable(path_);
  }
  require_only_appended();
  offset_ += count;
  block_.assign(block.data(), static_cast<size_t>(count));
  taken_ = 0;
  ended_ = count == 0;
  return !ended_;
}

size_t LineReader::end_of_line_in(std::string_view bytes) const {
  const size_t newline = bytes.find('\n');
  return rules_.ends_at_return ? std::min(newline, bytes.substr(0, newline).find('\r')) : newline;
}

// It stops counting beyond the limit.
uint64_t LineReader::length_in_further_blocks() const {
  Block block{};
  uint64_t length = 0;
  while (length <= rules_.longest) {
    const ssize_t count = pread(file_.number(), block.data(), block.size(), offset_ + static_cast<off_t>(length));
    if (count <= 0) break;
    const size_t end = end_of_line_in({block.data(), static_cast<size_t>(count)});
    if (end != std::string_view::npos) return length + end;
    length += count;
  }
  return length;
}

// A long line of a file is measured first, so that it is held once, or not at all.
void LineReader::gather(std::string_view part) {
  constexpr uint64_t long_line = uint64_t{1} << 20U;
  const bool becomes_long = length_ <= long_line && length_ + part.size() > long_line;
  length_ += part.size();
  uint64_t whole = length_;
  if (becomes_long && !is_pipe_ && taken_ + part.size() == block_.size()) whole += length_in_further_blocks();
  is_too_long_ = is_too_long_ || whole > rules_.longest;
  if (is_too_long_) return;
  if (whole > length_) line_.reserve(whole);
  line_ += part;
}

std::optional<std::string> LineReader::next() {
  while (taken_ < block_.size() || read_more()) {
    if (std::exchange(follows_return_, false) && block_[taken_] == '\n') ++taken_;
    const std::string_view rest = std::string_view(block_).substr(taken_);
    const size_t end = end_of_line_in(rest);
    gather(rest.substr(0, end));
    if (end == std::string_view::npos) {
      taken_ = block_.size();
      continue;
    }
    taken_ += end + 1;
    follows_return_ = rest[end] == '\r';
    return take_rest();
  }
  return std::nullopt;
}

std::string LineReader::take_rest() {
  last_length_ = std::exchange(length_, 0);
  is_too_long_ = false;
  return std::exchange(line_, {});
}

}  // namespace mpsrun
