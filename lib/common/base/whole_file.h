// Files that appear whole or not at all.
#pragma once

#include <filesystem>
#include <string_view>

#include "base/descriptor.h"
#include "base/error.h"

namespace mpsrun {

// Writes beside `path` and renames. On failure it throws CannotWrite, and what was at `path` is untouched.
// A file that is replaced keeps its owner and permissions.
class WholeFile {
 public:
  // Where there is a file `main`, this one goes with it, and is closed to all that `main` is closed to.
  explicit WholeFile(std::filesystem::path path, const std::filesystem::path& main = {});
  WholeFile(const WholeFile&) = delete;
  WholeFile& operator=(const WholeFile&) = delete;
  ~WholeFile();

  void append(std::string_view bytes) const;
  void commit() const;

 private:
  std::filesystem::path path_;
  std::filesystem::path unfinished_;
  Descriptor file_;
};

// Only this user can read it. It ends with this object or, after a kill, when the next one is made.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  // Empty if none could be made. The second throws CannotWrite then.
  const std::filesystem::path& path() const { return path_; }
  const std::filesystem::path& required_path() const;

 private:
  std::filesystem::path path_;
};

// A copy in such a folder.
class TemporaryCopy {
 public:
  explicit TemporaryCopy(const std::filesystem::path& original);

  // Empty if no copy could be made.
  const std::filesystem::path& path() const { return path_; }

 private:
  TemporaryFolder folder_;
  std::filesystem::path path_;
};

// Makes exit_without_unfinished_files remove this file or folder too.
void remove_at_sudden_exit(const std::filesystem::path& path);

void write_whole_file(const std::filesystem::path& path, std::string_view bytes,
                      const std::filesystem::path& main = {});

// Where a write to this path ends up, after all symbolic links.
std::filesystem::path destination_of(const std::filesystem::path& path);

// Throws CannotWrite now for what would stop write_whole_file after all the work.
void require_writable(const std::filesystem::path& path);

// With the folders above it. Throws CannotWrite.
void make_folder(const std::filesystem::path& folder);

// Remove what processes of this machine left when they were killed in mid-write.
void remove_unfinished_files_in(const std::filesystem::path& folder);
void remove_unfinished_files_beside(const std::filesystem::path& path);

// Ends the process at once, from any thread.
[[noreturn]] void exit_without_unfinished_files(int status);

// `cause` is an errno.
Error cannot_write(const std::filesystem::path& path, int cause);

}  // namespace mpsrun
