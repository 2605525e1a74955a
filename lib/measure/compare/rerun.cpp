#include "measure/compare/rerun.h"

#include "ir/source_lines.h"
#include "runtime/foreign_device.h"

namespace mpsrun {

Leaves Rerun::run(Interceptor interceptor) const {
  for (const Override& override : overrides) interceptor = override(std::move(interceptor));
  Interpreter model(intercepted(program, interceptor), *device, effects);
  std::vector<Leaves> results;
  for (const Stack& piece : pieces) {
    device->seed(seed + results.size());
    results.push_back(leaves_of(model.call(model.upload(piece))));
  }
  Leaves outputs = join ? join(std::move(results)) : std::move(results.front());
  if (shows_state) std::ranges::move(state_leaves(model), std::back_inserter(outputs));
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

Leaves state_leaves(const Executable& executable) {
  Leaves leaves = leaves_of(executable.state(), "state");
  std::erase_if(leaves, [](const Leaf& leaf) { return !leaf.value.isTensor() && !leaf.value.isScalar(); });
  return leaves;
}

std::string identity_of(const Node& node) { return op_name(node) + '@' + where_of(node); }

}  // namespace mpsrun
