// Chooses how many bits each weight gets. docs/quantization.md gives the rules, and what was measured for them.
#pragma once

#include "graph/quantize/packed_weight.h"

namespace mpsrun {

// A floating matrix that only layers read.
struct FloatingWeight {
  at::Tensor matrix;  // With a row for each output.
  bool is_table = false;
  bool gives_outputs = false;  // It is the last layer's, whose errors no later one evens out.
};

// One at a time. Nothing for those that are left as they are.
std::vector<std::optional<PackedWeight>> quantize_weights(const std::vector<FloatingWeight>& candidates, int64_t bits);

}  // namespace mpsrun
