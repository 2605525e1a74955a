#pragma once

#include <ATen/core/Tensor.h>

#include <nlohmann/json_fwd.hpp>
#include <optional>

namespace mpsrun {

// A tensor of the numbers in nested arrays, in the `wanted` dtype where that can hold them, and otherwise
// in the dtype that torch.tensor would choose. Throws BadInput.
at::Tensor tensor_from_json(const nlohmann::ordered_json& json, std::optional<c10::ScalarType> wanted);

}  // namespace mpsrun
