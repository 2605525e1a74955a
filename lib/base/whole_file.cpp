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

// Renaming onto a symbolic link would replace the link, not its target.
fs::path destination_of(const fs::path& path) {
  std::error_code ignored;
  const fs::path resolved = fs::weakly_canonical(fs::absolute(path), ignored);
  return resolved.empty() ? fs::absolute(path) : resolved;
}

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

}  // namespace

Error cannot_write(const fs::path& path, int cause) {
  return {ExitCode::CannotWrite, concat("cannot write ", path.string(), ": ", std::strerror(cause))};
}

WholeFile::WholeFile(fs::path path) : path_(std::move(path)), unfinished_(unfinished_path(path_)) {
  const std::scoped_lock lock(opening);
  file_ = Descriptor(open(unfinished_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (file_.number() < 0) throw cannot_write(path_, errno);
  unfinished_paths.insert(unfinished_);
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

TemporaryCopy::TemporaryCopy(const fs::path& original) {
  std::error_code failure;
  const fs::path temporary = fs::temp_directory_path(failure);
  if (failure) return;
  remove_unfinished_files_in(temporary);
  const fs::path folder = unfinished_path(temporary / "copy");
  if (mkdir(folder.c_str(), S_IRWXU) != 0) return;
  folder_ = folder;
  if (fs::copy_file(original, folder / "copy", failure)) {
    path_ = folder / "copy";
  } else {
    fs::remove(folder / "copy", failure);
  }
}

TemporaryCopy::~TemporaryCopy() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

void remove_at_sudden_exit(const fs::path& path) {
  const std::scoped_lock lock(opening);
  unfinished_paths.insert(path);
}

void write_whole_file(const fs::path& path, std::string_view bytes) {
  const WholeFile file(path);
  file.append(bytes);
  file.commit();
}

void require_writable(const fs::path& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    throw Error(ExitCode::CannotWrite, concat("cannot write ", path.string(), ": it is a folder or a device"));
  }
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

void require_writable_apart(const fs::path& path, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    std::error_code absent;
    if (fs::equivalent(path, input, absent))
      throw Error(ExitCode::BadInput, "the output would overwrite " + input, "Name another file.");
  }
  require_writable(path);
}

void make_folder(const fs::path& folder) {
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) throw cannot_write(folder, failure.value());
}

}  // namespace mpsrun
