// Tells how a graph computes a layer's weight from what the model stores. It goes by meaning, so it reads mpsrun's own
// files, torchao's and PT2E's alike.
#pragma once

#include "graph/ir/weight_changes.h"
#include "graph/quantize/packed_weight.h"

namespace mpsrun {

// A linear layer, a product or an embedding whose weight is the same in every call.
struct WeightedLayer {
  Node* node = nullptr;
  size_t weight_input = 0;
  at::Tensor stored;                     // A floating matrix, or codes.
  bool has_outputs_in_columns = false;   // Only for a floating one.
  std::optional<PackedWeight> packed{};  // For codes.
};

std::vector<WeightedLayer> find_weighted_layers(const Program& method, const WeightChanges& changes);

// A matrix of bytes that could hold a large weight.
bool may_be_codes(const at::Tensor& tensor);

bool is_transposition(const Node& node);

}  // namespace mpsrun
