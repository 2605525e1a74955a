#include "base/npy_header.h"

#include "base/text.h"

namespace mpsrun {

std::string npy_header(std::string_view type, const std::vector<int64_t>& shape) {
  std::string header = concat("{'descr': '", type, "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : shape) header += concat(size, ", ");
  header += "), }";

  // The data starts on a multiple of 64 bytes.
  constexpr size_t preamble = 10;
  header.resize((preamble + header.size() + 64) / 64 * 64 - preamble - 1, ' ');
  header += '\n';
  return concat(npy_magic, '\1', '\0', static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256),
                header);
}

}  // namespace mpsrun
