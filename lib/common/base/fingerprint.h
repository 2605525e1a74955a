// 128-bit XXH3 hashes in hexadecimal, as xxh128sum prints them. They tell files apart, and do not resist forgery.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace mpsrun {

std::string fingerprint(std::string_view bytes);

// Of all the bytes that `give` passes to the function that it gets.
using TakeBytes = std::function<void(std::string_view)>;
std::string fingerprint_of_parts(const std::function<void(const TakeBytes&)>& give);

// Empty if the file cannot be read.
std::string file_fingerprint(const std::filesystem::path& path);

}  // namespace mpsrun
