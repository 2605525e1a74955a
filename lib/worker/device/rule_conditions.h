// The conditions that rules.txt names.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <optional>
#include <string>

namespace mpsrun::mps_rules {

// Both sizes of the weight of `_weight_int8pack_mm` are multiples of it.
inline constexpr int64_t int8_kernel_tile = 32;

// A mask down to this stays finite when MPS multiplies it by log2(e).
inline constexpr double lowest_safe_mask = -2e38;

inline constexpr const char* closed_row = "a row that a mask of finfo.min closes as a whole";

// The kernel for long sums reads on to the end of its last tile.
constexpr bool is_unsafe_length_of_sum(int64_t products) { return products == 32767 || products > 32768; }

// If it holds, what MPS lacks or gets wrong, in words.
using Condition = std::optional<std::string> (*)(const c10::FunctionSchema& schema,
                                                 c10::ArrayRef<c10::IValue> arguments);

// Throws for an unknown name.
Condition condition_named(const std::string& name);

}  // namespace mpsrun::mps_rules
