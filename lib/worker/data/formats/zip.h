// Zip archives, through libzip. libtorch's own reader skips checksums.
#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <unordered_map>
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

// Every member throws ZipError on a damaged archive. One that would grow past the limit is BadInput.
class ZipReader {
 public:
  explicit ZipReader(const std::filesystem::path& path);

  // The bytes must outlive the reader.
  static ZipReader in_memory(std::string_view bytes);

  // torch puts every record under one top folder, whose name means nothing.
  std::string top_folder() const {
    return names_.empty() ? "" : names_.front().substr(0, names_.front().find('/') + 1);
  }

  bool has(const std::string& name) const { return indices_.contains(name); }
  const std::vector<std::string>& names() const { return names_; }
  std::string read(const std::string& name) const;

  // Without a copy on the way. `bytes` has the entry's size.
  uint64_t size_of(const std::string& name) const;
  void read_into(const std::string& name, std::span<char> bytes) const;

  // Whether the entry lies in the archive as it is, without compression.
  bool is_stored(const std::string& name) const;

  bool has_checksums() const { return has_checksums_; }

  // Reads an entry, by its place among the names, and compares it with its checksum.
  void verify(size_t index) const;

 private:
  ZipReader(zip* archive, uint64_t size);
  void stream(size_t index, const std::function<void(std::string_view)>& consume) const;

  std::unique_ptr<zip, void (*)(zip*)> archive_;
  std::vector<std::string> names_;
  std::unordered_map<std::string, size_t> indices_;
  bool has_checksums_ = false;
};

struct ZipEntry {
  std::string name;
  std::string bytes;
};

// An uncompressed archive of the entries.
std::string make_zip(const std::vector<ZipEntry>& entries);

}  // namespace mpsrun
