// The start of a file in NumPy's .npy format.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace mpsrun {

inline constexpr std::string_view npy_magic = "\x93NUMPY";

// `type` is such as "<f4". The elements follow in row-major order.
std::string npy_header(std::string_view type, const std::vector<int64_t>& shape);

}  // namespace mpsrun
