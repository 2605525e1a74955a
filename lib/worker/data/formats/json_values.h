// Tensors and plain values as JSON.
#pragma once

#include "base/json.h"
#include "data/tensor/nested.h"

namespace mpsrun {

// Exact numbers in the `wanted` dtype where that can hold them, and otherwise in the one that torch.tensor would
// choose.
at::Tensor in_fitting_dtype(const at::Tensor& exact, std::optional<c10::ScalarType> wanted);

// The numbers of nested arrays as bool, int64 or float64. "NaN", "Infinity" and "-Infinity" count. Throws BadInput.
at::Tensor exact_tensor_from_json(const Json& json);

// Each element as the shortest text that reads back as the same number.
std::vector<std::string> number_texts(const at::Tensor& tensor);

// The members of a leaf's JSON object, without the braces: name, then shape and dtype, or type and value.
std::string json_members(const Leaf& leaf);

// Nested arrays. A complex number is a pair.
std::string json_values(const at::Tensor& tensor);

// {"schema": 1, "outputs": [...]}, with each tensor's values.
std::string encode_json(const Leaves& leaves, const std::string& answer = {});  // That one as JSON.

bool is_saved_outputs(const Json& json);

// What encode_json wrote. Throws BadInput.
Leaves decode_saved_outputs(const Json& json);

}  // namespace mpsrun
