// Layers and norms, for the rewrites that change their weights.
#pragma once

#include "graph/plan/rewriting.h"

namespace mpsrun {

// A layer whose weight and bias have one row for each feature of its result.
struct Weighted {
  Node* node = nullptr;
  size_t weight_input = 0;
  bool takes_bias = true;
  int64_t feature_dimension = 0;
  at::Tensor weight{};
  std::optional<at::Tensor> bias{};
};

std::optional<Weighted> as_weighted(Node& node);

bool is_finite(const at::Tensor& tensor);

void set_weight(const Weighted& layer, const at::Tensor& weight);
void set_bias(const Weighted& layer, const at::Tensor& bias);
void drop_bias(const Weighted& layer);

}  // namespace mpsrun
