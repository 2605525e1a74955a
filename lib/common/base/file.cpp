#include "base/file.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "base/text.h"

namespace mpsrun {

std::string read_file(const std::filesystem::path& path, ExitCode code, uintmax_t most) {
  const auto unreadable = [&](const std::string& cause) {
    return Error(code, concat("cannot read ", path.string(), ": ", cause));
  };
  std::error_code failure;
  const uintmax_t size = std::filesystem::file_size(path, failure);
  if (failure) throw unreadable(failure == std::errc::not_supported ? "it is not a regular file" : failure.message());
  std::string bytes(std::min(size, most), '\0');
  std::ifstream file(path, std::ios::binary);
  if (!file.read(bytes.data(), static_cast<std::streamsize>(bytes.size()))) throw unreadable(std::strerror(errno));
  return bytes;
}

std::string file_stamp(const std::filesystem::path& path) {
  std::error_code absent;
  const auto written = std::filesystem::last_write_time(path, absent).time_since_epoch();
  return concat(std::filesystem::file_size(path, absent), ' ', static_cast<int64_t>(written.count()));
}

std::filesystem::path expand_home(const std::string& text) {
  const char* home = std::getenv("HOME");
  return home && text.starts_with("~/") ? home + text.substr(1) : text;
}

uint64_t little_endian(std::string_view bytes) {
  uint64_t number = 0;
  for (size_t i = 0; i < bytes.size(); ++i) number |= uint64_t{static_cast<unsigned char>(bytes[i])} << (8 * i);
  return number;
}

bool is_hidden(const std::filesystem::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with('.') || name == "__MACOSX" || name == "Thumbs.db" || name == "desktop.ini";
}

}  // namespace mpsrun
