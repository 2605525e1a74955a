#include "graph/adapt/support/probe.h"

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "data/tensor/nested.h"
#include "device/mps_rules.h"
#include "graph/runtime/exceptions.h"
#include "graph/runtime/intercept.h"

namespace mpsrun {
namespace {

class SupportProber {
 public:
  SupportProber(const Program& program, const Stack& inputs, const Device& device)
      : device_(device),
        repaired_(program, inputs, device),
        as_written_(program, inputs, device, {}, DeviceAnalysis::Reading::AsWritten) {}

  void visit(const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    if (!repaired_.is_meant_for_device(node)) {
      kernel(stack);
      return;
    }
    const std::vector<size_t> scalars = scalar_operands(stack);
    const std::optional<at::Tensor> unheld_operand = first_unheld(stack, scalars);
    const std::optional<Refusal> failure = unheld_operand ? std::nullopt : try_on_device(node, stack, kernel);
    kernel(stack);
    const std::optional<at::Tensor> unheld_result = first_unheld(stack, {});

    if (unheld_result) result_.constraints.results_stay_on_host.insert(&node);
    if (const auto unheld = unheld_result ? unheld_result : unheld_operand) {
      Refusal refusal = refusal_of_tensor(node, *unheld, device_);
      if (refusal.is_about_float64() && !unheld_operand) refusal.cause = RefusalCause::MakesFloat64;
      refuse(refusal);
    } else if (failure) {
      refuse(*failure);
    } else {
      for (const size_t i : scalars) result_.constraints.narrow_scalars.emplace(&node, i);
    }
  }

  Support take() { return std::move(result_); }

 private:
  // Beside a floating tensor, a 0-dim float64 operand takes that tensor's dtype, so narrowing it changes nothing.
  std::vector<size_t> scalar_operands(const Stack& arguments) const {
    const auto is_narrower = [](const at::Tensor& tensor) { return tensor.is_floating_point() && !is_float64(tensor); };
    std::vector<size_t> scalars;
    if (device_.holds(at::kDouble) || std::ranges::none_of(tensors_in(arguments), is_narrower)) return scalars;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (is_float64_scalar(arguments[i])) scalars.push_back(i);
    }
    return scalars;
  }

  std::optional<at::Tensor> first_unheld(const Stack& values, const std::vector<size_t>& skipped) const {
    for (size_t i = 0; i < values.size(); ++i) {
      for (const at::Tensor& tensor : tensors_in(values[i])) {
        if (!device_.holds(tensor) && std::ranges::count(skipped, i) == 0) return tensor;
      }
    }
    return std::nullopt;
  }

  std::optional<Refusal> try_on_device(const Node& node, const Stack& arguments, torch::jit::Operation& kernel) {
    const c10::FunctionSchema& schema = node.schema();
    if (const auto limit = device_.follows_mps_rules() ? mps_rules::broken_limit(schema, arguments) : std::nullopt) {
      return Refusal{
          &node,
          mps_rules::needs_sizes_that_divide(schema) ? RefusalCause::IndivisibleSizes : RefusalCause::KernelLimit,
          *limit};
    }
    std::string signature;
    for (const at::Tensor& tensor : tensors_in(arguments)) signature += describe_tensor(tensor) + ';';
    if (is_view(node) || !tried_.emplace(&node, signature).second) return std::nullopt;
    try {
      Stack copies = arguments_on_device(schema, arguments);
      kernel(copies);
      device_.synchronize();
      return std::nullopt;
    } catch (const std::exception& error) {
      if (is_out_of_memory(error) || classify(error) == Failure::LostCommandBuffer) throw;
      // A composite's message names the operator that it hides.
      if (const auto missing = missing_kernel_in(error)) return refusal_of_missing_kernel(node, *missing);
      return Refusal{&node, RefusalCause::DeviceError, first_line(message_of(error))};
    }
  }

  Stack arguments_on_device(const c10::FunctionSchema& schema, Stack arguments) const {
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (schema.arguments()[i].name() == "device") arguments[i] = device_.handle();
      if (mps_rules::argument_must_stay_on_host(schema, i)) continue;
      arguments[i] = map_tensors(arguments[i], [&](const at::Tensor& tensor) {
        return device_.upload(device_.holds(tensor) ? tensor.detach() : tensor.detach().to(at::kFloat));
      });
    }
    return arguments;
  }

  void refuse(Refusal refusal) {
    if (!result_.constraints.on_host.insert(refusal.node).second) return;
    refusal.own_choice = as_written_.where_it_runs(*refusal.node) == RunsOn::Host;
    result_.refusals.push_back(std::move(refusal));
  }

  const Device& device_;
  DeviceAnalysis repaired_;
  DeviceAnalysis as_written_;
  std::set<std::pair<const Node*, std::string>> tried_;
  Support result_;
};

}  // namespace

Support probe_support(const Program& program, const Stack& inputs, const Device& device) {
  SupportProber prober(program, inputs, device);
  dry_run_on_cpu(program, device, inputs, [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    prober.visit(node, stack, kernel);
  });
  return prober.take();
}

}  // namespace mpsrun
