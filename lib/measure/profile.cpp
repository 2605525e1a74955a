#include "measure/profile.h"

#include "formats/nested.h"
#include "measure/timing.h"
#include "passes/intercept.h"

namespace mpsrun {
namespace {

bool is_on_host(const Stack& stack) { return std::ranges::all_of(tensors_in(stack), &at::Tensor::is_cpu); }

Shares as_fractions(Shares shares, const std::vector<Step>& steps) {
  double total = 0;
  for (const Step& step : steps) total += step.ms;
  for (auto& entry : shares) entry.second = total > 0 ? entry.second / total : 0;
  return shares;
}

}  // namespace

std::vector<Step> timed_steps(const Program& program, const Device& device, const Stack& inputs) {
  std::vector<Step> steps;
  run_intercepted(program, device, inputs, 0, [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    const bool starts_on_host = is_on_host(stack);
    const double ms = time_once([&] {
      kernel(stack);
      device.synchronize();
    });
    steps.push_back({&node, ms, starts_on_host, is_on_host(stack)});
  });
  return steps;
}

Shares fallback_shares(const Placement& placement, const Device& device, const Stack& inputs) {
  Shares shares;
  // A copy down is charged to the next operator on the host, and a copy up to the last.
  double downloads = 0;
  const Node* last = nullptr;
  const std::vector<Step> steps = timed_steps(placement.program, device, inputs);
  for (const Step& step : steps) {
    if (!placement.on_host.contains(step.node)) continue;
    if (placement.origin.contains(step.node)) {
      last = placement.origin.at(step.node);
      shares[last] += step.ms + std::exchange(downloads, 0);
    } else if (step.ends_on_host) {
      downloads += step.ms;
    } else if (last) {
      shares[last] += step.ms;
    }
  }
  return as_fractions(shares, steps);
}

Shares cpu_shares(const Program& program, const Stack& inputs) {
  Shares shares;
  const std::vector<Step> steps = timed_steps(program, cpu_device(), inputs);
  for (const Step& step : steps) shares[step.node] += step.ms;
  return as_fractions(shares, steps);
}

}  // namespace mpsrun
