// Files that appear whole or not at all.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string_view>

namespace mpsrun {

// Writes beside `path` and renames. On failure it throws CannotWrite, and what was at `path` is untouched.
void write_whole_file(const std::filesystem::path& path, std::string_view bytes);

// Throws CannotWrite now for what would stop write_whole_file after all the work.
void require_writable(const std::filesystem::path& path);

// Removes what a process left behind if it was killed in write_whole_file.
void remove_unfinished_file(const std::filesystem::path& path, pid_t writer);

}  // namespace mpsrun
