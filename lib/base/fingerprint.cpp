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

std::string file_fingerprint(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return {};
  std::ifstream file(path, std::ios::binary);
  XXH3_state_t state;
  XXH3_128bits_reset(&state);
  std::string block(size_t{1} << 20U, '\0');
  while (file.read(block.data(), static_cast<std::streamsize>(block.size())).gcount() > 0)
    XXH3_128bits_update(&state, block.data(), static_cast<size_t>(file.gcount()));
  return file.eof() ? hexadecimal(XXH3_128bits_digest(&state)) : "";
}

}  // namespace mpsrun
