#include "generation/source_check.h"

#include "base/text.h"

namespace mpsrun {
namespace {

// Of the positions that may be beyond the tolerance, and of how many times it they may have.
constexpr double unsteady_share = 0.01;
constexpr double unsteady_share_in_half = 0.1;
constexpr double most_magnification = 100;

}  // namespace

LeafComparison compare_positions(const Leaf& found, const at::Tensor& right, const Precision& precision) {
  const at::Tensor& values = found.value.toTensor();
  if (!right.is_floating_point() || values.sizes() != right.sizes() || right.dim() == 0 ||
      !right.isfinite().all().item<bool>())
    return compare_leaf(found, right, {precision, {}, true});
  const at::Tensor differences = values.to(at::kFloat).sub(right).nan_to_num(HUGE_VAL, HUGE_VAL, HUGE_VAL);
  const at::Tensor errors = differences.square().mean(-1).sqrt();
  const auto scale = right.square().mean().sqrt().item<double>();
  const double tolerance = precision.tolerance() * scale;
  const auto beyond = errors.gt(tolerance).count_nonzero().item<int64_t>();
  const double allowed =
      (precision.is_coarse() ? unsteady_share_in_half : unsteady_share) * static_cast<double>(errors.numel());
  LeafComparison result{.name = found.name, .max_abs_error = differences.abs().max().item<double>(), .scale = scale};
  if (static_cast<double>(beyond) <= allowed && errors.max().item<double>() <= most_magnification * tolerance)
    return result;
  result.status = Status::Mismatch;
  result.message = concat(beyond, " of ", errors.numel(), " positions differ");
  return result;
}

}  // namespace mpsrun
