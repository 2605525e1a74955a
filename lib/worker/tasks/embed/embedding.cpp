#include "tasks/embed/embedding.h"

#include "base/text.h"
#include "data/formats/json_values.h"

namespace mpsrun {

std::optional<at::Tensor> embeddings_in(const Leaves& outputs) {
  for (const Leaf& leaf : outputs) {
    if (leaf.value.isTensor() && leaf.value.toTensor().dim() <= 2) return leaf.value.toTensor();
  }
  return std::nullopt;
}

std::string text_of_embeddings(const at::Tensor& embeddings) {
  return embeddings.dim() < 2 ? json_values(embeddings) : join(texts_of(embeddings.unbind(), json_values), "\n");
}

}  // namespace mpsrun
