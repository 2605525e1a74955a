#include "commands/bench/sweep.h"

#include <ATen/ops/arange.h>

#include "data/formats/raw.h"

namespace mpsrun {

int64_t batch_size_of(const Stack& inputs) {
  for (const at::Tensor& tensor : tensors_in(inputs)) {
    if (tensor.dim() > 0) return std::max<int64_t>(tensor.size(0), 1);
  }
  return 1;
}

Stack with_batch_size(const Stack& inputs, int64_t size) {
  const int64_t given = batch_size_of(inputs);
  for (const at::Tensor& tensor : tensors_in(inputs))
    byte_count({size, std::max<int64_t>(tensor.numel() / given, 1)}, tensor.scalar_type());
  const at::Tensor rows = at::arange(size).remainder(given);
  return map_tensors(inputs, [&](const at::Tensor& tensor) {
    return tensor.dim() > 0 && tensor.size(0) == given ? tensor.index_select(0, rows) : tensor;
  });
}

bool outputs_follow(const Leaves& before, int64_t size_before, const Leaves& after, int64_t size_after) {
  if (before.size() != after.size()) return true;
  bool has_rows = false;
  for (size_t i = 0; i < before.size(); ++i) {
    if (!before[i].value.isTensor() || !after[i].value.isTensor() || before[i].value.toTensor().dim() == 0) continue;
    has_rows = true;
    if (before[i].value.toTensor().size(0) * size_after == after[i].value.toTensor().size(0) * size_before) return true;
  }
  return !has_rows;
}

std::vector<Crossover> crossovers_of(const std::vector<BenchCase>& cases) {
  std::vector<Crossover> found;
  for (const BenchCase& result : cases) {
    if (!result.speedup_with_transfer) continue;
    auto known = std::ranges::find_if(found, [&](const Crossover& other) {
      return other.device == result.device && other.engine == result.engine && other.dtype == result.dtype;
    });
    if (known == found.end()) known = found.insert(known, {result.device, result.dtype, std::nullopt, result.engine});
    known->batch_size = result.speedup_with_transfer->low > 1
                            ? std::optional(known->batch_size.value_or(result.batch_size))
                            : std::nullopt;
  }
  return found;
}

}  // namespace mpsrun
