// Files that appear whole or not at all.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "base/descriptor.h"
#include "base/error.h"

namespace mpsrun {

// Writes beside `path` and renames. On failure it throws CannotWrite, and what was at `path` is untouched.
class WholeFile {
 public:
  explicit WholeFile(std::filesystem::path path);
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

// A copy in the temporary folder, which only this user can read. It ends with this object or, after a kill, when the
// next one is made.
class TemporaryCopy {
 public:
  explicit TemporaryCopy(const std::filesystem::path& original);
  TemporaryCopy(const TemporaryCopy&) = delete;
  TemporaryCopy& operator=(const TemporaryCopy&) = delete;
  ~TemporaryCopy();

  // Empty if no copy could be made.
  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path folder_;
  std::filesystem::path path_;
};

// Makes exit_without_unfinished_files remove this file or folder too.
void remove_at_sudden_exit(const std::filesystem::path& path);

void write_whole_file(const std::filesystem::path& path, std::string_view bytes);

// Throws CannotWrite now for what would stop write_whole_file after all the work.
void require_writable(const std::filesystem::path& path);

// The same, and throws BadInput if `path` is one of the `inputs`.
void require_writable_apart(const std::filesystem::path& path, const std::vector<std::string>& inputs);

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
