// Attention over one sequence, where MLX has no kernel for it: on Metal for some head sizes, on CUDA for float32, and
// on a CPU. MLX's own spelling has two more kernels than this one, and up to three copies.
#pragma once

#include "engine/mlx/module/call.h"

namespace mpsrun::lowering {

// Each is batch x heads x rows x columns.
struct AttentionOperands {
  Array query;
  Array key;
  Array value;
};

// With dimensions of size 1 in front, up to those four.
Array in_heads(const Array& array);

// Whether the operation is such an attention.
bool is_spelled_attention(const Operation& operation);

// `mask` is added to the scores. Unless heads share their keys, the result is stored by columns, so that joining the
// heads moves nothing.
Array spelled_attention(Call& call, const AttentionOperands& operands, float scale, const std::optional<Array>& mask,
                        bool is_causal);

}  // namespace mpsrun::lowering
