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
      code_(computing_deferred_weights(noting_paths(program_.graph)), "model") {
  state_ = saved_state();
}

Stack Interpreter::upload(const Stack& inputs) const {
  check_inputs(inputs, guards_);
  return copy_to(device(), inputs);
}

c10::IValue Interpreter::saved_state() const {
  if (!effects().keeps_state && !state_.isNone()) return state_;
  const c10::IValue saved = program_.self._ivalue();
  return !device().needs_placement() && !effects().keeps_state ? saved : copy_to(device(), {saved}).front();
}

c10::IValue Interpreter::call(Stack uploaded) {
  if (!effects().keeps_state || guards_.measurements.empty()) return checked_result(interpret(std::move(uploaded)));
  // These guards speak only after the call, which must then leave no trace.
  const c10::IValue before = copy_on_device(state_);
  try {
    return checked_result(interpret(std::move(uploaded)));
  } catch (const OutsideGuards&) {
    state_ = before;
    throw;
  }
}

Stack Interpreter::interpret(Stack uploaded) {
  const c10::InferenceMode inference(!effects().calls_autograd);
  // Backward passes stay on this thread, since two threads crash MPS.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  uploaded.insert(uploaded.begin(), state_);
  run_graph(uploaded);
  return uploaded;
}

c10::IValue Interpreter::checked_result(const Stack& graph_outputs) const {
  if (!guards_.measurements.empty()) check_measurements(graph_outputs.front(), guards_);
  return graph_outputs.back();
}

}  // namespace mpsrun
