#include "tasks/depth/depth.h"

#include <ATen/ops/upsample_bicubic2d.h>
#include <ATen/ops/zeros.h>

#include <cmath>

namespace mpsrun {

std::optional<at::Tensor> depths_in(const Leaves& outputs, const Photo& photo) {
  for (const Leaf& leaf : outputs) {
    if (!leaf.value.isTensor() || !leaf.value.toTensor().is_floating_point()) continue;
    at::Tensor map = leaf.value.toTensor();
    if (map.dim() > 2 && photo.steps.layout.ends_with("hwc")) map = map.squeeze(-1);
    if (map.dim() < 2 || map.size(-2) < 2 || map.size(-1) < 2 || map.numel() != map.size(-2) * map.size(-1)) continue;
    const auto [top, bottom, left, right] = photo.seen.edges();
    const at::Tensor batch = map.reshape({1, 1, map.size(-2), map.size(-1)}).to(at::kFloat);
    return at::upsample_bicubic2d(batch, {std::max<int64_t>(bottom - top, 1), std::max<int64_t>(right - left, 1)},
                                  false)[0][0];
  }
  return std::nullopt;
}

DepthRange range_of_depths(const at::Tensor& depths) {
  return {depths.min().item<double>(), depths.max().item<double>()};
}

at::Tensor picture_of_depths(const at::Tensor& depths, const Photo& photo) {
  at::Tensor pixels = at::zeros({photo.height, photo.width, 1}, at::kByte);
  const auto [top, bottom, left, right] = photo.seen.edges();
  const at::Tensor above_least = depths.sub(depths.min());
  const at::Tensor levels = above_least.div(above_least.max()).mul(255).nan_to_num();
  pixels.slice(0, top, bottom).slice(1, left, right).copy_(levels.unsqueeze(2));
  return pixels;
}

}  // namespace mpsrun
