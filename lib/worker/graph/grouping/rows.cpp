#include "graph/grouping/rows.h"

#include "data/tensor/dtype.h"

namespace mpsrun {

std::optional<int64_t> grown_dimension(const TensorPair& pair, int64_t count) {
  if (pair.alone.is_nested() || pair.grouped.is_nested() || pair.alone.dtype() != pair.grouped.dtype())
    return std::nullopt;
  std::vector<int64_t> sizes = pair.alone.sizes().vec();
  if (has_new_dimension(pair)) sizes.insert(sizes.begin(), 1);
  const auto dim = std::ranges::mismatch(sizes, pair.grouped.sizes()).in1 - sizes.begin();
  if (dim == std::ssize(sizes) || (has_new_dimension(pair) && dim != 0)) return std::nullopt;
  sizes[dim] *= count;
  return pair.grouped.sizes() == sizes ? std::optional<int64_t>(dim) : std::nullopt;
}

at::Tensor by_item(const at::Tensor& grouped, Rows rows, int64_t count) {
  return grouped.unflatten(rows.dim, {grouped.size(rows.dim) / (count * rows.run), count, rows.run});
}

bool is_shared(const TensorPair& pair) {
  if (pair.alone.is_same(pair.grouped)) return true;
  if (!pair.alone.has_storage() || pair.alone.dtype() != pair.grouped.dtype()) return false;
  const bool is_same_view = pair.alone.is_alias_of(pair.grouped) && pair.alone.sizes() == pair.grouped.sizes() &&
                            pair.alone.strides() == pair.grouped.strides() &&
                            pair.alone.storage_offset() == pair.grouped.storage_offset();
  return is_same_view || pair.alone.cpu().equal(pair.grouped.cpu());
}

bool is_repeated(const TensorPair& pair, Rows rows, int64_t count) {
  if (grown_dimension(pair, count) != rows.dim || pair.grouped.size(rows.dim) % (count * rows.run) != 0) return false;
  const at::Tensor grouped = by_item(pair.grouped.cpu(), rows, count);
  const at::Tensor alone =
      by_item(has_new_dimension(pair) ? pair.alone.cpu().unsqueeze(0) : pair.alone.cpu(), rows, 1).expand_as(grouped);
  if (grouped.equal(alone)) return true;
  if (!alone.is_floating_point()) return false;
  // Learned queries are repeated and then go through layers, whose rounding depends on the number of rows.
  const double rounding = (is_half(alone) ? 4 : 100) * epsilon(alone.scalar_type());
  const double scale = std::min(1.0, alone.nan_to_num(0, 0, 0).abs().max().item<double>());
  return grouped.allclose(alone, rounding, rounding * scale, true);
}

}  // namespace mpsrun
