// Reading a file, with errors that name it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "base/error.h"

namespace mpsrun {

// The file's bytes, or its first `most`. Throws `code` if it cannot be read.
std::string read_file(const std::filesystem::path& path, ExitCode code, uintmax_t most = UINTMAX_MAX);

// A text that changes when the file is written, replaced or removed.
std::string file_stamp(const std::filesystem::path& path);

// For a model's file.
inline Error changed_in_use(const std::string& name) {
  return {ExitCode::BadModelFile, name + " changed while it was in use", "Repeat the command."};
}

// A shell leaves the tilde alone in x=~/a.npy and inside JSON.
std::filesystem::path expand_home(const std::string& text);

// The unsigned little-endian number that the bytes spell.
uint64_t little_endian(std::string_view bytes);

// What Finder and Explorer leave in folders.
bool is_hidden(const std::filesystem::path& path);

}  // namespace mpsrun
