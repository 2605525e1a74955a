#include "graph/runtime/interpreter.h"

#include <c10/core/AutogradState.h>
#include <c10/core/InferenceMode.h>

#include "device/transfer.h"
#include "graph/ir/deferred_weights.h"
#include "graph/runtime/paths.h"

namespace mpsrun {

Interpreter::Interpreter(Program program, const Device& device, Effects effects, Guards guards)
    : Executable(device, effects),
      program_(std::move(program)),
      guards_(std::move(guards)),
      code_(computing_deferred_weights(noting_paths(program_.graph)), "model") {}

Stack Interpreter::upload(const Stack& inputs) const {
  check_inputs(inputs, guards_);
  return copy_to(device(), inputs);
}

Stack Interpreter::accept(const Stack& uploaded) const {
  check_inputs(uploaded, guards_);
  return uploaded;
}

c10::IValue saved_state_on(const Device& device, const Program& program, const Effects& effects) {
  const c10::IValue saved = program.self._ivalue();
  return !device.needs_placement() && !effects.keeps_state ? saved : copy_to(device, {saved}).front();
}

c10::IValue Interpreter::saved_state() const {
  return !effects().keeps_state && !state_.isNone() ? state_ : saved_state_on(device(), program_, effects());
}

c10::IValue Interpreter::call(Stack uploaded) { return checked_result(interpret(std::move(uploaded))); }

Stack Interpreter::interpret(Stack uploaded) {
  if (state_.isNone()) reset_state();
  const c10::InferenceMode inference(!effects().calls_autograd);
  // Backward passes stay on this thread, since two threads crash MPS.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  uploaded.insert(uploaded.begin(), state_);
  run_graph(uploaded);
  return uploaded;
}

// The stores come last, so that a call which fails, or which guards refuse, can be repeated.
c10::IValue Interpreter::checked_result(const Stack& graph_outputs) {
  if (!guards_.measurements.empty()) check_measurements(graph_outputs.front(), guards_);
  if (graph_outputs.size() > 1 && graph_outputs.end()[-2].isTuple()) store(tensors_in(graph_outputs.end()[-2]));
  return graph_outputs.back();
}

void Interpreter::store(const std::vector<at::Tensor>& pairs) {
  const c10::InferenceMode inference;
  for (size_t i = 0; i < pairs.size(); i += 2) pairs[i].copy_(pairs[i + 1]);
}

}  // namespace mpsrun
