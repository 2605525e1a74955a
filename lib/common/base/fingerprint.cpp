#include "base/fingerprint.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <fstream>
#include <iomanip>

#include "base/text.h"

namespace mpsrun {
namespace {

std::string hexadecimal(XXH128_hash_t hash) {
  return concat(std::hex, std::setfill('0'), std::setw(16), hash.high64, std::setw(16), hash.low64);
}

}  // namespace

std::string fingerprint(std::string_view bytes) { return hexadecimal(XXH3_128bits(bytes.data(), bytes.size())); }

std::string fingerprint_of_parts(const std::function<void(const TakeBytes&)>& give) {
  XXH3_state_t state;
  XXH3_128bits_reset(&state);
  give([&](std::string_view bytes) { XXH3_128bits_update(&state, bytes.data(), bytes.size()); });
  return hexadecimal(XXH3_128bits_digest(&state));
}

std::string file_fingerprint(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return {};
  std::ifstream file(path, std::ios::binary);
  const std::string hash = fingerprint_of_parts([&](const TakeBytes& take) {
    std::string block(size_t{1} << 20U, '\0');
    while (file.read(block.data(), static_cast<std::streamsize>(block.size())).gcount() > 0)
      take({block.data(), static_cast<size_t>(file.gcount())});
  });
  return file.eof() ? hash : "";
}

}  // namespace mpsrun
