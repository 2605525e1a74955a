#include "data/formats/safetensors.h"

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/json.h"
#include "base/text.h"
#include "data/formats/raw.h"

namespace mpsrun {
namespace {

constexpr size_t length_width = 8;
constexpr uint64_t longest_json_header = 100'000'000;  // The format's own limit.

using DtypeCode = std::pair<std::string_view, c10::ScalarType>;
constexpr std::array dtype_codes{DtypeCode{"BOOL", at::kBool},
                                 DtypeCode{"U8", at::kByte},
                                 DtypeCode{"I8", at::kChar},
                                 DtypeCode{"I16", at::kShort},
                                 DtypeCode{"U16", at::kUInt16},
                                 DtypeCode{"I32", at::kInt},
                                 DtypeCode{"U32", at::kUInt32},
                                 DtypeCode{"I64", at::kLong},
                                 DtypeCode{"U64", at::kUInt64},
                                 DtypeCode{"F16", at::kHalf},
                                 DtypeCode{"BF16", at::kBFloat16},
                                 DtypeCode{"F32", at::kFloat},
                                 DtypeCode{"F64", at::kDouble},
                                 DtypeCode{"C64", at::kComplexFloat},
                                 DtypeCode{"F8_E5M2", at::kFloat8_e5m2},
                                 DtypeCode{"F8_E4M3", at::kFloat8_e4m3fn}};

at::Tensor decode_entry(const Json& entry, std::string_view data) {
  const std::vector<int64_t> offsets = sizes_in(entry, "data_offsets");
  const Json dtype = entry.value("dtype", Json());
  const auto* code =
      std::ranges::find(dtype_codes, dtype.is_string() ? dtype.get<std::string>() : "", &DtypeCode::first);
  if (code == dtype_codes.end()) throw Error(ExitCode::BadInput, "it has the unknown dtype " + print_json(dtype));
  if (offsets.size() != 2 || offsets[0] > offsets[1] || std::cmp_greater(offsets[1], data.size()))
    throw Error(ExitCode::BadInput, "it is cut short", copy_again_hint);
  return tensor_from_bytes(data.substr(offsets[0], offsets[1] - offsets[0]), sizes_in(entry, "shape"), code->second);
}

}  // namespace

bool starts_like_safetensors(std::string_view bytes) {
  return bytes.size() > length_width && bytes[length_width] == '{' &&
         little_endian(bytes.substr(0, length_width)) < longest_json_header;
}

Leaves decode_safetensors(std::string_view bytes) {
  const uint64_t length = little_endian(bytes.substr(0, length_width));
  if (!starts_like_safetensors(bytes) || length > bytes.size() - length_width)
    throw Error(ExitCode::BadInput, "its header is cut short", copy_again_hint);
  const Json header = parse_json(bytes.substr(length_width, length));
  Leaves leaves;
  for (const auto& entry : header.items()) {
    if (entry.key() == "__metadata__") continue;
    leaves.push_back({entry.key(), about(entry.key(), [&] {
                        return decode_entry(entry.value(), bytes.substr(length_width + length));
                      })});
  }
  return leaves;
}

bool safetensors_holds(c10::ScalarType dtype) {
  return std::ranges::find(dtype_codes, dtype, &DtypeCode::second) != dtype_codes.end();
}

std::string encode_safetensors(const Leaves& leaves) {
  // The widest elements go first, so that each tensor is aligned.
  Leaves by_width = leaves;
  std::ranges::stable_sort(by_width, std::greater(),
                           [](const Leaf& leaf) { return leaf.value.toTensor().element_size(); });
  Json header = Json::object();
  for (const Leaf& leaf : leaves) header[leaf.name] = nullptr;
  std::string data;
  for (const auto& [name, value] : by_width) {
    const at::Tensor& tensor = value.toTensor();
    header[name] = {{"dtype", std::ranges::find(dtype_codes, tensor.scalar_type(), &DtypeCode::second)->first},
                    {"shape", tensor.sizes().vec()},
                    {"data_offsets", {data.size(), data.size() + tensor.nbytes()}}};
    append_bytes(data, tensor);
  }
  std::string text = print_json(header);
  text.resize((text.size() + length_width - 1) / length_width * length_width, ' ');
  std::string bytes;
  for (size_t i = 0; i < length_width; ++i) bytes += static_cast<char>(text.size() >> (8 * i));
  return bytes + text + data;
}

}  // namespace mpsrun
