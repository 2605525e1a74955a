#include "measure/diagnose/distributions.h"

#include <ATen/ops/cat.h>

#include "measure/compare/compare.h"

namespace mpsrun {
namespace {

constexpr int64_t least_values = 1024;

// The Kolmogorov-Smirnov distance that is taken for a difference, in percent.
constexpr int64_t largest_distance = 15;

// Of the sample's range. It covers the rounding of bfloat16, which moves a value that many draws share.
constexpr double rounding_share = 0.02;

at::Tensor sorted_sample(const Sampler& draw) {
  std::vector<at::Tensor> parts;
  int64_t count = 0;
  do {
    parts.push_back(as_doubles(tensors_in(draw()).at(0).detach().cpu()).flatten());
    count += parts.back().numel();
  } while (count > 0 && count < least_values);
  return std::get<0>(at::cat(parts).sort());
}

double percentile(const at::Tensor& sorted, int64_t percent) {
  return sorted[(sorted.numel() - 1) * percent / 100].item<double>();
}

}  // namespace

bool draw_alike(const Sampler& on_device, const Sampler& on_cpu) {
  const at::Tensor ours = sorted_sample(on_device);
  const at::Tensor theirs = sorted_sample(on_cpu);
  if (ours.numel() == 0 || ours.numel() != theirs.numel()) return ours.numel() == theirs.numel();
  const double slack = rounding_share * std::max(std::abs(percentile(theirs, 5)), std::abs(percentile(theirs, 95)));
  for (int64_t percent = 20; percent <= 80; percent += 10) {
    const double value = percentile(ours, percent);
    if (value < percentile(theirs, percent - largest_distance) - slack ||
        value > percentile(theirs, percent + largest_distance) + slack)
      return false;
  }
  return true;
}

}  // namespace mpsrun
