#include "measure/timing/profile.h"

#include <ATen/ops/ones.h>

#include "data/tensor/nested.h"
#include "data/tensor/storage.h"
#include "graph/ir/operator_kinds.h"
#include "graph/runtime/intercept.h"
#include "measure/timing/timing.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

bool is_on_host(const Stack& stack) { return std::ranges::all_of(tensors_in(stack), &at::Tensor::is_cpu); }

// Of waiting for a kernel that has next to no work. On MPS that is more than a small operator's own time.
double cost_of_waiting(const Device& device) {
  if (!device.needs_placement()) return 0;
  const at::Tensor one = device.upload(at::ones({1}));
  std::vector<double> waits(9);
  for (double& wait : waits) {
    one.clone();
    wait = time_once([&] { device.synchronize(); });
  }
  return quantile(waits, 0.5);
}

// A copy has its operand on one side and its result on the other. A number that is read back has no tensor there.
size_t bytes_transferred_by(const Node& node, const std::vector<at::Tensor>& operands, const Stack& results) {
  if (operands.empty() || reads_only_metadata(node)) return 0;
  const std::vector<at::Tensor> made = tensors_in(results);
  if (made.empty()) return operands.front().is_cpu() ? 0 : sizeof(int64_t);
  const at::Tensor& source = node.kind() == c10::aten::copy_ ? operands.back() : operands.front();
  return source.is_cpu() == made.front().is_cpu() ? 0 : bytes_in({source});
}

Shares as_fractions(Shares shares, const std::vector<TimedOperator>& steps) {
  double total = 0;
  for (const TimedOperator& step : steps) total += step.ms;
  for (auto& entry : shares) entry.second = total > 0 ? entry.second / total : 0;
  return shares;
}

}  // namespace

std::vector<TimedOperator> time_operators(const Program& program, const Device& device, const Stack& inputs) {
  std::vector<TimedOperator> steps;
  const double wait_ms = cost_of_waiting(device);
  run_intercepted(program, device, inputs, 0, [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    const bool starts_on_host = is_on_host(stack);
    const double dispatch_ms = time_once([&] { kernel(stack); });
    const double ms = dispatch_ms + std::max(time_once([&] { device.synchronize(); }) - wait_ms, 0.0);
    steps.push_back({&node, ms, starts_on_host, is_on_host(stack)});
  });
  return steps;
}

KernelCount count_kernels(const Program& program, const Device& device, const Stack& inputs) {
  KernelCount count;
  run_intercepted(program, device, inputs, 0, [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    const std::vector<at::Tensor> operands = tensors_in(stack);
    kernel(stack);
    const auto is_new = [&](const at::Tensor& result) {
      return std::ranges::none_of(operands, [&](const at::Tensor& operand) {
        return result.has_storage() && storage_of(result) == storage_of(operand);
      });
    };
    if (node.schema().is_mutable() || std::ranges::any_of(tensors_in(stack), is_new)) ++count.kernels;
    count.transferred_bytes += static_cast<int64_t>(bytes_transferred_by(node, operands, stack));
  });
  return count;
}

Shares fallback_shares(const PlacedProgram& placement, const Device& device, const Stack& inputs) {
  Shares shares;
  // A copy down is charged to the next operator on the host, and a copy up to the last.
  double downloads = 0;
  const Node* last = nullptr;
  const std::vector<TimedOperator> steps = time_operators(placement.program, device, inputs);
  for (const TimedOperator& step : steps) {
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
  const std::vector<TimedOperator> steps = time_operators(program, cpu_device(), inputs);
  for (const TimedOperator& step : steps) shares[step.node] += step.ms;
  return as_fractions(shares, steps);
}

}  // namespace mpsrun
