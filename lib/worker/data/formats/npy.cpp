#include "data/formats/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <numeric>
#include <regex>

#include "base/file.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/formats/raw.h"

namespace mpsrun {
namespace {

using Code = std::pair<std::string_view, c10::ScalarType>;
constexpr std::array codes{Code{"f2", at::kHalf},         Code{"f4", at::kFloat},         Code{"f8", at::kDouble},
                           Code{"i1", at::kChar},         Code{"i2", at::kShort},         Code{"i4", at::kInt},
                           Code{"i8", at::kLong},         Code{"u1", at::kByte},          Code{"u2", at::kUInt16},
                           Code{"u4", at::kUInt32},       Code{"u8", at::kUInt64},        Code{"b1", at::kBool},
                           Code{"c8", at::kComplexFloat}, Code{"c16", at::kComplexDouble}};

// NumPy itself refuses longer headers.
constexpr size_t longest_header = 10000;

struct Header {
  c10::ScalarType dtype = at::kFloat;
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

Error damaged(const std::string& cause) { return {ExitCode::BadInput, cause, "Save or copy the array again."}; }

std::string header_field(const std::string& header, const std::string& key, const std::string& pattern) {
  // Compiling a pattern takes longer than reading a small file.
  thread_local std::map<std::string, std::regex> compiled;
  if (!compiled.contains(key)) compiled[key] = concat("['\"]", key, R"(['"]\s*:\s*)", pattern);
  std::smatch match;
  if (!std::regex_search(header, match, compiled.at(key)))
    throw damaged(concat("its .npy header has no valid '", key, '\''));
  return match[1];
}

std::vector<int64_t> parse_shape(const std::string& text) {
  std::vector<int64_t> shape;
  for (const std::string& part : split(text, ',')) {
    const std::string_view digits = trim(part);
    if (digits.empty()) continue;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), shape.emplace_back()).ec != std::errc()) {
      throw damaged(concat("its .npy header has the size ", digits));
    }
  }
  return shape;
}

Header parse_header(const std::string& text) {
  const std::string descr = header_field(text, "descr", R"(['"]?(\[|[^'"]+))");
  const std::string code = descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  const auto* known = std::ranges::find(codes, code, &Code::first);
  if (known == codes.end()) {
    std::string content = "values of NumPy's type " + descr;
    if (code.starts_with('O')) content = "pickled Python objects";
    if (code.starts_with('U') || code.starts_with('S')) content = "text";
    if (code.starts_with('[')) content = "records with named fields";
    throw Error(ExitCode::BadInput, concat("it holds ", content, ", which no tensor can"),
                "Save an array of numbers, such as np.asarray(x, dtype=np.float32).");
  }
  return {known->second, descr.starts_with('>'), header_field(text, "fortran_order", "(True|False)") == "True",
          parse_shape(header_field(text, "shape", "\\(([0-9L, ]*)\\)"))};
}

void swap_bytes(const at::Tensor& tensor) {
  const size_t width = c10::elementSize(c10::toRealValueType(tensor.scalar_type()));
  char* bytes = static_cast<char*>(tensor.data_ptr());
  for (size_t at = 0; at < tensor.nbytes(); at += width) std::reverse(bytes + at, bytes + at + width);
}

}  // namespace

at::Tensor decode_npy(std::string_view bytes) {
  constexpr size_t length_at = 8;
  if (!bytes.starts_with(npy_magic) || bytes.size() < length_at + 4) throw damaged("it is not a whole .npy array");
  const size_t length_width = bytes[npy_magic.size()] == 1 ? 2 : 4;
  const size_t length = little_endian(bytes.substr(length_at, length_width));
  bytes.remove_prefix(length_at + length_width);
  if (length > std::min(bytes.size(), longest_header)) throw damaged("its .npy header is cut short or damaged");
  Header header = parse_header(std::string(bytes.substr(0, length)));
  bytes.remove_prefix(length);

  const uint64_t needed = byte_count(header.shape, header.dtype);
  if (bytes.size() > needed) {
    throw Error(ExitCode::BadInput, concat("it has ", count_of(bytes.size() - needed, "byte"), " after its array"),
                "Save one array a file, or several with np.savez.");
  }

  if (header.fortran_order) std::ranges::reverse(header.shape);
  at::Tensor tensor = tensor_from_bytes(bytes, header.shape, header.dtype);
  if (header.big_endian) swap_bytes(tensor);
  if (!header.fortran_order) return tensor;
  std::vector<int64_t> reversed(header.shape.size());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  return tensor.permute(reversed).contiguous();
}

bool npy_holds(c10::ScalarType dtype) { return std::ranges::find(codes, dtype, &Code::second) != codes.end(); }

std::string encode_npy(const at::Tensor& tensor) {
  const std::string type = concat(tensor.element_size() == 1 ? '|' : '<',
                                  std::ranges::find(codes, tensor.scalar_type(), &Code::second)->first);
  std::string bytes = npy_header(type, tensor.sizes().vec());
  append_bytes(bytes, tensor);
  return bytes;
}

}  // namespace mpsrun
