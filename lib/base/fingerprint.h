// 128-bit XXH3 hashes in hexadecimal, as xxh128sum prints them. They tell files apart, and do not resist forgery.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace mpsrun {

std::string fingerprint(std::string_view bytes);

// Empty if the file cannot be read.
std::string file_fingerprint(const std::filesystem::path& path);

}  // namespace mpsrun
