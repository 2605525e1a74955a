#include "measure/compare/draws.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty_like.h>
#include <torch/csrc/jit/ir/constants.h>

#include "graph/ir/operator_kinds.h"
#include "measure/compare/compare.h"
#include "measure/compare/recorded_calls.h"

namespace mpsrun {
namespace {

struct Draw {
  at::Tensor generator_state;
  Stack arguments;
};

// A rounding error in a probability can change what these draw.
bool samples_from_its_operand(const Node& node) {
  static const OperatorNames samplers("bernoulli binomial multinomial poisson _sample_dirichlet _standard_gamma");
  return samplers.has(node);
}

// The device's values in the CPU's dtype and layout, since the numbers that are drawn depend on both.
Stack arguments_for(const Node& node, const Draw& draw, const Stack& on_device, const Precision& precision) {
  const std::vector<at::Tensor> operands = tensors_in(on_device);
  Stack arguments;
  size_t next = 0;
  for (const c10::IValue& argument : draw.arguments) {
    arguments.push_back(map_tensors(argument, [&](const at::Tensor& recorded) {
      const at::Tensor operand = operands.at(next++).detach().cpu().to(recorded.scalar_type());
      if (operand.sizes() != recorded.sizes()) return operand.clone();
      const bool keeps_recorded = samples_from_its_operand(node) && agree(operand, recorded, precision);
      return at::empty_like(recorded).copy_(keeps_recorded ? recorded : operand);
    }));
  }
  return arguments;
}

void overwrite(const Stack& results, const Stack& drawn) {
  const std::vector<at::Tensor> targets = tensors_in(results);
  const std::vector<at::Tensor> sources = tensors_in(drawn);
  for (size_t i = 0; i < std::min(targets.size(), sources.size()); ++i) {
    if (targets[i].sizes() == sources[i].sizes()) targets[i].detach().copy_(sources[i].to(targets[i].scalar_type()));
  }
}

Interceptor replaying(const RecordedCalls<Draw>& recorded, const Precision& precision, const Interceptor& inner) {
  const auto draws = std::make_shared<RecordedCalls<Draw>>(recorded);
  return [=](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    const Draw* draw = draws_random_numbers(node, stack) ? draws->next(node) : nullptr;
    if (draw == nullptr) {
      inner(node, stack, kernel);
      return;
    }
    Stack drawn = arguments_for(node, *draw, stack, precision);
    inner(node, stack, kernel);
    at::Generator generator = at::detail::getDefaultCPUGenerator();
    generator.set_state(draw->generator_state);
    kernel(drawn);
    overwrite(stack, drawn);
  };
}

}  // namespace

bool may_draw(const Program& program) {
  return std::ranges::any_of(all_nodes(*program.graph), [](const Node* node) {
    if (!is_operator(*node)) return false;
    Stack known;
    for (const Value* input : node->inputs()) known.push_back(torch::jit::toIValue(input).value_or(c10::IValue()));
    return draws_random_numbers(*node, known);
  });
}

CpuDraws record_draws(const Rerun& on_cpu, const Precision& precision) {
  RecordedCalls<Draw> draws;
  Leaves outputs = on_cpu.run([&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    if (draws_random_numbers(node, stack)) {
      draws.add(node, {at::detail::getDefaultCPUGenerator().get_state(),
                       map_tensors(stack, [](const at::Tensor& tensor) { return tensor.detach().clone(); })});
    }
    kernel(stack);
  });
  return {std::move(outputs), !draws.empty(),
          [draws, precision](const Interceptor& inner) { return replaying(draws, precision, inner); }};
}

}  // namespace mpsrun
