#include "measure/timing/steady.h"

#include "data/tensor/foreign_elements.h"
#include "data/tensor/nested.h"

namespace mpsrun {

TimedCall steady_call(Executable& executable, const Stack& inputs) {
  const auto uploaded = std::make_shared<Stack>(executable.upload(inputs));
  const auto prepare = [&executable, inputs, uploaded] {
    executable.reset_state();
    if (executable.effects().changes_inputs) *uploaded = executable.upload(inputs);
    executable.synchronize();
  };
  const auto call = [&executable, uploaded] {
    executable.call(*uploaded);
    executable.synchronize();
  };
  return {prepare, call};
}

double time_transfers(Executable& executable, const Stack& inputs) {
  constexpr double budget_ms = 100;
  executable.reset_state();
  const std::vector<at::Tensor> outputs = tensors_in(executable.call(executable.upload(inputs)));
  const auto transfer = [&] {
    executable.upload(inputs);
    for (const at::Tensor& output : outputs) on_cpu(output);
    executable.synchronize();
  };
  return measure_latency({nullptr, transfer}, {}, budget_ms).median_ms;
}

}  // namespace mpsrun
