#include "measure/compare/rerun.h"

#include "graph/ir/operator_kinds.h"
#include "graph/ir/source_lines.h"
#include "graph/runtime/foreign_device.h"

namespace mpsrun {
namespace {

bool allocates(const Node* node) {
  static const OperatorNames empties("empty empty_like empty_strided empty_permuted new_empty new_empty_strided");
  return is_operator(*node) && empties.has(*node);
}

// A cache may be allocated long before it is filled.
Interceptor zeroing_new_memory(const Interceptor& inner) {
  return [inner](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    inner(node, stack, kernel);
    if (allocates(&node)) stack.back().toTensor().zero_();
  };
}

}  // namespace

bool Rerun::has_uninitialised_memory() const { return std::ranges::any_of(all_nodes(*program.graph), allocates); }

Leaves Rerun::run(Interceptor interceptor) const {
  for (const Override& override : overrides) interceptor = override(std::move(interceptor));
  if (shows_state) interceptor = zeroing_new_memory(interceptor);
  Interpreter model(intercepted(program, interceptor), *device, effects);
  std::vector<Leaves> results;
  for (const Stack& piece : pieces) {
    device->seed(seed + results.size());
    results.push_back(leaves_of(model.call(model.upload(piece))));
  }
  Leaves outputs = join ? join(std::move(results)) : std::move(results.front());
  if (shows_state) std::ranges::move(state_leaves(model.state()), std::back_inserter(outputs));
  return outputs;
}

Leaves Rerun::run() const {
  return run([&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    run_operator_on(*device, node, stack, kernel);
  });
}

Rerun Rerun::with(Override override) const {
  Rerun changed = *this;
  changed.overrides.push_back(std::move(override));
  return changed;
}

Rerun Rerun::from(const c10::IValue& state) const {
  Rerun changed = *this;
  changed.program.self = state.toModule();
  changed.shows_state = true;
  return changed;
}

Leaves state_leaves(const c10::IValue& state) {
  Leaves leaves = leaves_of(state, "state");
  std::erase_if(leaves, [](const Leaf& leaf) { return !leaf.value.isTensor() && !leaf.value.isScalar(); });
  return leaves;
}

std::string identity_of(const Node& node) { return op_name(node) + '@' + where_of(node); }

}  // namespace mpsrun
