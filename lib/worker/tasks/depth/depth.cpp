#include "tasks/depth/depth.h"

#include <ATen/ops/upsample_bicubic2d.h>
#include <ATen/ops/zeros.h>

#include "base/error.h"
#include "base/text.h"

namespace mpsrun {
namespace {

Leaves maps_in(const Leaves& outputs, const std::string& layout) {
  Leaves maps;
  for (const Leaf& leaf : outputs) {
    if (!leaf.value.isTensor() || !leaf.value.toTensor().is_floating_point()) continue;
    at::Tensor map = leaf.value.toTensor();
    if (map.dim() > 2 && layout.ends_with("hwc")) map = map.squeeze(-1);
    if (map.dim() < 2 || map.size(-2) < 2 || map.size(-1) < 2 || map.numel() != map.size(-2) * map.size(-1)) continue;
    maps.push_back({leaf.name, map.reshape({1, 1, map.size(-2), map.size(-1)})});
  }
  return maps;
}

}  // namespace

std::optional<at::Tensor> depths_in(const Leaves& outputs, const Photo& photo) {
  Leaves maps = maps_in(outputs, photo.steps.layout);
  const auto is_named_otherwise = [](const Leaf& map) { return !map.name.ends_with("depth"); };
  if (!std::ranges::all_of(maps, is_named_otherwise)) std::erase_if(maps, is_named_otherwise);
  if (maps.empty()) return std::nullopt;
  if (maps.size() > 1)
    throw Error(ExitCode::BadInput, concat("both ", maps[0].name, " and ", maps[1].name, " could be the depth"),
                "Export a model that returns one of them, or names it depth.");
  const auto [top, bottom, left, right] = photo.seen.edges();
  const std::vector<int64_t> size{std::max<int64_t>(bottom - top, 1), std::max<int64_t>(right - left, 1)};
  return at::upsample_bicubic2d(maps.front().value.toTensor().to(at::kFloat), size, false)[0][0];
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
