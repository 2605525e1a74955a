// NumPy's .npy format, versions 1 to 3.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>

#include "base/npy_header.h"

namespace mpsrun {

// Returns a contiguous tensor, whatever the file's order and endianness. Throws BadInput.
at::Tensor decode_npy(std::string_view bytes);

bool npy_holds(c10::ScalarType dtype);

// The tensor is on the CPU, and its dtype is one that npy_holds.
std::string encode_npy(const at::Tensor& tensor);

}  // namespace mpsrun
