#include "measure/profile.h"

#include "formats/nested.h"
#include "measure/timing.h"
#include "passes/intercept.h"

namespace mpsrun {
namespace {

struct Step {
  const Node* node;
  double share;
  bool ends_on_host;
};

std::vector<Step> timed_steps(const Program& program, const Device& device, const Stack& inputs) {
  std::vector<Step> steps;
  run_intercepted(program, device, inputs, 0, [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    const double time = time_once([&] {
      kernel(stack);
      device.synchronize();
    });
    steps.push_back({&node, time, std::ranges::all_of(tensors_in(stack), &at::Tensor::is_cpu)});
  });
  double total = 0;
  for (const Step& step : steps) total += step.share;
  for (Step& step : steps) step.share = total > 0 ? step.share / total : 0;
  return steps;
}

}  // namespace

Shares fallback_shares(const Placement& placement, const Device& device, const Stack& inputs) {
  Shares shares;
  // A copy down is charged to the next operator on the host, and a copy up to the last.
  double downloads = 0;
  const Node* last = nullptr;
  for (const Step& step : timed_steps(placement.program, device, inputs)) {
    if (!placement.on_host.contains(step.node)) continue;
    if (placement.origin.contains(step.node)) {
      last = placement.origin.at(step.node);
      shares[last] += step.share + std::exchange(downloads, 0);
    } else if (step.ends_on_host) {
      downloads += step.share;
    } else if (last) {
      shares[last] += step.share;
    }
  }
  return shares;
}

Shares cpu_shares(const Program& program, const Stack& inputs) {
  Shares shares;
  for (const Step& step : timed_steps(program, cpu_device(), inputs)) shares[step.node] += step.share;
  return shares;
}

}  // namespace mpsrun
