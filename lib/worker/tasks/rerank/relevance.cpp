#include "tasks/rerank/relevance.h"

#include <cmath>

namespace mpsrun {

std::optional<double> relevance_in(const Leaves& outputs, const Prepared& inputs) {
  if (!inputs.is_pair || outputs.size() != 1 || !outputs.front().value.isTensor()) return std::nullopt;
  const at::Tensor& output = outputs.front().value.toTensor();
  if (output.numel() != 1 || !output.is_floating_point()) return std::nullopt;
  const auto score = output.item<double>();
  return std::isfinite(score) ? std::optional(score) : std::nullopt;
}

}  // namespace mpsrun
