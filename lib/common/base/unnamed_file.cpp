#include "base/unnamed_file.h"

#include <fcntl.h>

#include <cstdlib>

#include "base/whole_file.h"

namespace mpsrun {
namespace {

std::filesystem::path temporary_folder() {
  std::error_code absent;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(absent);
  return absent ? "/tmp" : folder;
}

}  // namespace

Descriptor make_unnamed_file() {
  std::string path = (temporary_folder() / "mpsrun-XXXXXX").string();
  Descriptor file(mkostemp(path.data(), O_CLOEXEC));
  if (file.number() < 0) throw cannot_write(temporary_folder(), errno);
  unlink(path.c_str());
  return file;
}

void append_to_unnamed_file(const Descriptor& file, std::string_view bytes) {
  if (file.write_all(bytes)) return;
  const int cause = errno;
  throw cannot_write(temporary_folder(), cause);
}

}  // namespace mpsrun
