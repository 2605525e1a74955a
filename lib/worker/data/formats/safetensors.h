// The safetensors format.
#pragma once

#include "data/tensor/nested.h"

namespace mpsrun {

bool starts_like_safetensors(std::string_view bytes);

// In the order of the header. Throws BadInput.
Leaves decode_safetensors(std::string_view bytes);

bool safetensors_holds(c10::ScalarType dtype);

// Each leaf is a tensor on the CPU, in a dtype that safetensors_holds.
std::string encode_safetensors(const Leaves& leaves);

}  // namespace mpsrun
