// Dtypes by the names that Python users know.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <string_view>

namespace mpsrun {

std::string dtype_name(c10::ScalarType dtype);

// Also takes torch's other spellings, such as "half", "long" and "torch.float32".
std::optional<c10::ScalarType> parse_dtype(std::string_view name);

// An integer if the text is one, and otherwise a double.
std::optional<c10::Scalar> parse_number(const std::string& text);

// "float32 1x3x224x224"
std::string describe_tensor(const at::Tensor& tensor);

// The largest finite value of a floating dtype, and its gap above 1.
double largest_value(c10::ScalarType dtype);
double epsilon(c10::ScalarType dtype);

// Or complex128.
inline bool is_float64(c10::ScalarType dtype) { return c10::toRealValueType(dtype) == c10::ScalarType::Double; }
bool is_float64(const at::Tensor& tensor);

// float16 or bfloat16.
bool is_half(const at::Tensor& tensor);

}  // namespace mpsrun
