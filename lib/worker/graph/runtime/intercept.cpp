#include "graph/runtime/intercept.h"

#include "graph/ir/own_nodes.h"
#include "graph/runtime/interpreter.h"

namespace mpsrun {
namespace {

struct Interception : torch::CustomClassHolder {
  Interception(const Node* original, Interceptor callback)
      : node(original), kernel(original->getOperation()), interceptor(std::move(callback)) {}

  const Node* node;
  torch::jit::Operation kernel;
  Interceptor interceptor;
};

torch::jit::Operation make_operation(const Node* stand_in) {
  const auto interception =
      c10::static_intrusive_pointer_cast<Interception>(stand_in->ival(c10::attr::value).toCapsule());
  return [interception](Stack& stack) {
    Stack own = torch::jit::pop(stack, interception->node->inputs().size());
    interception->interceptor(*interception->node, own, interception->kernel);
    std::ranges::move(own, std::back_inserter(stack));
  };
}

c10::Symbol stand_in_kind() {
  static const c10::Symbol kind = own_node_kind("mpsrun::intercepted", make_operation);
  return kind;
}

std::optional<c10::IValue> answer_about_device(const Node& node, c10::Device device) {
  const std::string op = op_name(node);
  if (op == "prim::device") return device;
  if (op == "prim::is_cpu" || op == "prim::is_cuda" || op == "prim::is_mps")
    return op.ends_with(c10::DeviceTypeName(device.type(), true));
  return std::nullopt;
}

}  // namespace

Program intercepted(const Program& program, const Interceptor& interceptor) {
  Program watched = program.copy();
  Graph& graph = *watched.graph;
  const auto origin = origins(graph, *program.graph);
  for (Node* node : all_nodes(graph)) {
    const Node* original = origin.at(node);
    if (!is_operator(*original)) continue;
    Node* stand_in = graph.create(stand_in_kind(), node->inputs(), 0)->insertBefore(node)->copyMetadata(node);
    stand_in->ival_(c10::attr::value,
                    c10::IValue::make_capsule(c10::make_intrusive<Interception>(original, interceptor)));
    for (Value* output : node->outputs()) output->replaceAllUsesWith(stand_in->addOutput()->setType(output->type()));
    node->destroy();
  }
  return watched;
}

Leaves run_intercepted(const Program& program, const Device& device, const Stack& inputs, uint64_t seed,
                       const Interceptor& interceptor) {
  return Interpreter(intercepted(program, interceptor), device, effects_of(program)).run(inputs, seed);
}

void dry_run_on_cpu(const Program& program, const Device& device, const Stack& inputs, const Interceptor& interceptor) {
  const Program watched = intercepted(program, [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    if (const auto answer = answer_about_device(node, device.handle())) {
      stack = {*answer};
      return;
    }
    std::ranges::replace_if(stack, &c10::IValue::isDevice, c10::IValue(c10::Device(at::kCPU)));
    interceptor(node, stack, kernel);
  });
  for (Node* node : all_nodes(*watched.graph)) {
    if (is_device_constant(*node)) node->s_(c10::attr::value, device.handle().str());
  }
  Interpreter(watched, cpu_device(), effects_of(program)).run(inputs, 0);
}

}  // namespace mpsrun
