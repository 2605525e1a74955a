#include "base/whole_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <set>

#include "base/text.h"

namespace mpsrun {
namespace {

namespace fs = std::filesystem;

// With the machine's name, since the shards of a batch may share a folder.
std::string unfinished_prefix() {
  std::array<char, 128> host{};
  gethostname(host.data(), host.size() - 1);
  return concat(".mpsrun-", host.data(), '+');
}

std::mutex opening;
std::set<fs::path> unfinished_paths;

fs::path unfinished_path(const fs::path& path) {
  static std::atomic<uint64_t> count = 0;
  return destination_of(path).parent_path() / concat(unfinished_prefix(), getpid(), '-', count++, ".partial");
}

// Nothing for a new file on its own, which gets what the umask leaves.
std::optional<struct stat> permissions_for(const fs::path& path, const fs::path& main) {
  struct stat replaced{};
  struct stat leading{};
  const bool replaces = stat(path.c_str(), &replaced) == 0;
  if (stat(main.c_str(), &leading) != 0) return replaces ? std::optional(replaced) : std::nullopt;
  if (!replaces) replaced = leading;
  replaced.st_mode &= leading.st_mode | S_IRWXU;
  if (!replaces) replaced.st_mode = (replaced.st_mode & 0066U) | 0600U;
  return replaced;
}

// Only root can give a file away. Rights that were meant for one group must not go to another.
void give_permissions(int file, const struct stat& wanted) {
  const bool keeps_group =
      fchown(file, wanted.st_uid, wanted.st_gid) == 0 || fchown(file, static_cast<uid_t>(-1), wanted.st_gid) == 0;
  // It fails only on a file system without permissions.
  fchmod(file, wanted.st_mode & (keeps_group ? 0777U : 0707U));
}

}  // namespace

Error cannot_write(const fs::path& path, int cause) {
  return {ExitCode::CannotWrite, concat("cannot write ", path.string(), ": ", std::strerror(cause))};
}

// Renaming onto a symbolic link would replace the link, not its target, which need not exist yet.
fs::path destination_of(const fs::path& path) {
  constexpr int most_links = 40;
  std::error_code ignored;
  fs::path target = fs::absolute(path);
  for (int i = 0; i < most_links && fs::is_symlink(target, ignored); ++i)
    target = target.parent_path() / fs::read_symlink(target, ignored);
  const fs::path resolved = fs::weakly_canonical(target, ignored);
  return resolved.empty() ? target : resolved;
}

WholeFile::WholeFile(fs::path path, const fs::path& main)
    : path_(std::move(path)), unfinished_(unfinished_path(path_)) {
  require_writable(path_);
  const std::optional<struct stat> permissions = permissions_for(path_, main);
  const std::scoped_lock lock(opening);
  file_ = Descriptor(open(unfinished_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, permissions ? 0600 : 0666));
  if (file_.number() < 0) throw cannot_write(path_, errno);
  unfinished_paths.insert(unfinished_);
  if (permissions) give_permissions(file_.number(), *permissions);
}

WholeFile::~WholeFile() {
  const std::scoped_lock lock(opening);
  unlink(unfinished_.c_str());
  unfinished_paths.erase(unfinished_);
}

void exit_without_unfinished_files(int status) {
  const std::scoped_lock lock(opening);
  std::error_code ignored;
  for (const fs::path& path : unfinished_paths) fs::remove_all(path, ignored);
  _exit(status);
}

void WholeFile::append(std::string_view bytes) const {
  if (!file_.write_all(bytes)) throw cannot_write(path_, errno);
}

void WholeFile::commit() const {
  if (fsync(file_.number()) != 0 || std::rename(unfinished_.c_str(), destination_of(path_).c_str()) != 0)
    throw cannot_write(path_, errno);
}

TemporaryFolder::TemporaryFolder() {
  std::error_code failure;
  const fs::path temporary = fs::temp_directory_path(failure);
  if (failure) return;
  remove_unfinished_files_in(temporary);
  const fs::path folder = unfinished_path(temporary / "folder");
  if (mkdir(folder.c_str(), S_IRWXU) == 0) path_ = folder;
}

const std::filesystem::path& TemporaryFolder::required_path() const {
  if (path_.empty())
    throw Error(ExitCode::CannotWrite, "cannot make a temporary folder", "TMPDIR names another place.");
  return path_;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

TemporaryCopy::TemporaryCopy(const fs::path& original) {
  if (folder_.path().empty()) return;
  const fs::path copy = folder_.path() / "copy";
  std::error_code failure;
  if (fs::copy_file(original, copy, failure)) {
    path_ = copy;
  } else {
    fs::remove(copy, failure);
  }
}

void remove_at_sudden_exit(const fs::path& path) {
  const std::scoped_lock lock(opening);
  unfinished_paths.insert(path);
}

void write_whole_file(const fs::path& path, std::string_view bytes, const fs::path& main) {
  const WholeFile file(path, main);
  file.append(bytes);
  file.commit();
}

void require_writable(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    throw Error(ExitCode::CannotWrite, concat("cannot write ", path.string(), ": it is a folder or a device"));
  }
  // Renaming would pass over the file's own protection.
  if (fs::exists(status) && access(path.c_str(), W_OK) != 0) throw cannot_write(path, errno);
  if (access(destination_of(path).parent_path().c_str(), W_OK) != 0) throw cannot_write(path, errno);
}

void remove_unfinished_files_in(const fs::path& folder) {
  const std::string prefix = unfinished_prefix();
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with(prefix) || !name.ends_with(".partial")) continue;
    const auto writer = parse_integer(split(name.substr(prefix.size()), '-').front());
    if (writer && kill(static_cast<pid_t>(*writer), 0) != 0 && errno == ESRCH) fs::remove_all(entry, ignored);
  }
}

void remove_unfinished_files_beside(const fs::path& path) {
  remove_unfinished_files_in(destination_of(path).parent_path());
}

void make_folder(const fs::path& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) throw cannot_write(folder, failure.value());
}

}  // namespace mpsrun
