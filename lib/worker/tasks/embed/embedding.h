// An embedder's outputs.
#pragma once

#include "data/tensor/nested.h"

namespace mpsrun {

// The first output that has one vector for each input.
std::optional<at::Tensor> embeddings_in(const Leaves& outputs);

// A JSON array on a line for each.
std::string text_of_embeddings(const at::Tensor& embeddings);

}  // namespace mpsrun
