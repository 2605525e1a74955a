// The two operators that read a packed weight. They take the first three arguments of their plain namesakes.
//
//   mpsrun::packed_linear(input, weight, bias, scales, offsets, bits)
//   mpsrun::packed_embedding(weight, indices, padding_idx, scales, offsets, bits)
#pragma once

#include "graph/ir/program.h"
#include "graph/quantize/packed_weight.h"

namespace mpsrun {

// Both register the operators first.
c10::Symbol packed_linear_kind();
c10::Symbol packed_embedding_kind();

// The positions of its codes, scales and offsets.
std::array<size_t, 3> weight_inputs_of(const Node& layer);

// Nothing for any other node, or unless it reads constants. With `self`, it may read attributes too.
std::optional<PackedWeight> packed_weight_of(const Node& node, const torch::jit::Module* self = nullptr);

// Puts ATen's operators in their place, for a file that is to run without mpsrun.
void spell_out_packed_layers(Graph& graph);

}  // namespace mpsrun
