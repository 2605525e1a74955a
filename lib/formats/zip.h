// Zip archives, through libzip. libtorch's own reader skips checksums.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

struct zip;

namespace mpsrun {

class ZipError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline bool starts_like_zip(std::string_view bytes) {
  return bytes.starts_with("PK\x03\x04") || bytes.starts_with("PK\x05\x06");
}

// Every member throws ZipError on a damaged archive.
class ZipReader {
 public:
  explicit ZipReader(const std::filesystem::path& path);

  const std::vector<std::string>& names() const { return names_; }
  std::string read(const std::string& name) const;

  // Reads every entry and compares it with its checksum.
  void verify() const;

 private:
  void stream(size_t index, const std::function<void(std::string_view)>& consume) const;

  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::vector<std::string> names_;
};

struct ZipEntry {
  std::string name;
  std::string bytes;
};

// An uncompressed archive of the entries.
std::string make_zip(const std::vector<ZipEntry>& entries);

}  // namespace mpsrun
