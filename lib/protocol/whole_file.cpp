#include "protocol/whole_file.h"

#include <fcntl.h>

#include <cstdio>
#include <cstring>

#include "protocol/descriptor.h"
#include "protocol/error.h"
#include "protocol/text.h"

namespace mpsrun {
namespace {

namespace fs = std::filesystem;

// Renaming onto a symbolic link would replace the link, not its target.
fs::path destination_of(const fs::path& path) {
  std::error_code ignored;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path), ignored);
  return resolved.empty() ? fs::absolute(path) : resolved;
}

fs::path unfinished_path(const fs::path& path, pid_t writer) {
  return destination_of(path).parent_path() / concat(".mpsrun-", writer, ".partial");
}

Error cannot_write(const fs::path& path, int cause) {
  return {ExitCode::CannotWrite, concat("cannot write ", path.string(), ": ", std::strerror(cause))};
}

}  // namespace

void write_whole_file(const fs::path& path, std::string_view bytes) {
  const fs::path unfinished = unfinished_path(path, getpid());
  const Descriptor file(open(unfinished.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (file.number() < 0 || !file.write_all(bytes) || fsync(file.number()) != 0 ||
      std::rename(unfinished.c_str(), destination_of(path).c_str()) != 0) {
    const int cause = errno;
    remove_unfinished_file(path, getpid());
    throw cannot_write(path, cause);
  }
}

void require_writable(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    throw Error(ExitCode::CannotWrite, concat("cannot write ", path.string(), ": it is a folder or a device"));
  }
  if (access(destination_of(path).parent_path().c_str(), W_OK) != 0) throw cannot_write(path, errno);
}

void remove_unfinished_file(const fs::path& path, pid_t writer) {
  std::error_code ignored;
  fs::remove(unfinished_path(path, writer), ignored);
}

}  // namespace mpsrun
