// A tensor's elements as the bytes that files hold.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace mpsrun {

// The size of such a tensor. Throws BadInput if there can be none, or it is over the limit.
uint64_t byte_count(at::IntArrayRef shape, c10::ScalarType dtype);

// A tensor with a copy of the bytes. Throws BadInput unless they fill it exactly.
at::Tensor tensor_from_bytes(std::string_view bytes, at::IntArrayRef shape, c10::ScalarType dtype);

// Appends the elements in row-major order.
void append_bytes(std::string& bytes, const at::Tensor& tensor);

// For a file of data that is damaged.
inline constexpr const char* copy_again_hint = "Save or copy it again.";

}  // namespace mpsrun
