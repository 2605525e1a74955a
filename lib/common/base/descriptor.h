// An owned file descriptor.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <string_view>
#include <utility>

namespace mpsrun {

class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int number() const { return number_; }

  // Of a regular file. It gives fewer bytes at its end, and none on failure.
  std::string read_at(off_t offset, size_t count) const {
    std::string bytes(count, '\0');
    const ssize_t got = pread(number_, bytes.data(), count, offset);
    bytes.resize(got > 0 ? static_cast<size_t>(got) : 0);
    return bytes;
  }

  // On failure, returns false and leaves the cause in errno.
  bool write_all(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(number_, bytes.data(), bytes.size() < largest_write ? bytes.size() : largest_write);
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) bytes.remove_prefix(static_cast<size_t>(written));
    }
    return true;
  }

 private:
  static constexpr size_t largest_write = size_t{1} << 30;  // macOS refuses 2 GiB or more.
  int number_;
};

}  // namespace mpsrun
