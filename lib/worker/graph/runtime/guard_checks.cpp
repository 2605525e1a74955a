#include "graph/runtime/guard_checks.h"

#include <span>

#include "data/tensor/foreign_elements.h"

namespace mpsrun {

void check_inputs(const Stack& inputs, const Guards& guards) {
  for (const auto& [index, most] : guards.inputs) {
    const at::Tensor& input = inputs[index].toTensor();
    if (input.numel() == 0) continue;
    const auto [lowest, highest] = on_cpu(input).aminmax();
    const bool is_within = lowest.item<double>() >= -most && highest.item<double>() <= most;
    if (!is_within) throw OutsideGuards();
  }
}

void check_measurements(const c10::IValue& measurements, const Guards& guards) {
  auto most = guards.measurements.begin();
  for (const at::Tensor& stacked : measurements.toTensorVector()) {
    const at::Tensor numbers = on_cpu(stacked).to(at::kDouble);
    for (const double number : std::span(numbers.const_data_ptr<double>(), numbers.numel())) {
      if (std::isnan(number) || number > *most++) throw OutsideGuards();
    }
  }
}

}  // namespace mpsrun
