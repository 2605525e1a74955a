#include "graph/adapt/support/static_check.h"

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "data/tensor/nested.h"
#include "device/mps_rules.h"
#include "device/rule_conditions.h"
#include "device/rule_table.h"
#include "graph/adapt/retype.h"

namespace mpsrun {
namespace {

std::optional<Refusal> foreseen_refusal(const Node& node, const Device& device, const torch::jit::Module& self) {
  for (const Value* input : node.inputs()) {
    const auto known = is_tensor(input) ? static_value(input, self) : std::nullopt;
    if (!known || !known->isTensor() || device.holds(known->toTensor()) || is_float64_scalar(*known)) continue;
    return refusal_of_tensor(node, known->toTensor(), device);
  }
  if (const auto dtype = requested_dtype(node); dtype && !device.holds(*dtype) && !c10::isQIntType(*dtype)) {
    return Refusal{&node, is_float64(*dtype) ? RefusalCause::MakesFloat64 : RefusalCause::UnheldTensor,
                   concat(device.type(), " has no ", dtype_name(*dtype))};
  }
  const auto missing = device.follows_mps_rules() ? mps_rules::missing_kernel(node.schema()) : std::nullopt;
  return missing ? std::optional(refusal_of_missing_kernel(node, *missing)) : std::nullopt;
}

// Without a run, results are taken to keep a dtype that the device lacks until something casts them.
bool keeps_unheld_dtype(const Node& node, const Device& device) {
  const auto dtype = requested_dtype(node);
  return dtype ? !device.holds(*dtype) : !contains(op_name(node), "dequantize") && node.kind() != c10::aten::type_as;
}

// Only a run shows the sizes for which a kernel is wrong. Most products and paddings are spared one.
bool may_be_silently_wrong(const Node& node, const torch::jit::Module& self) {
  if (mps_rules::can_be_silently_wrong(node.schema())) return true;
  if (!mps_rules::has_rule(node.schema(), mps_rules::Effect::Wrong)) return false;
  const auto is_sign = [&](const Value* input) {
    const c10::IValue known = static_value(input, self).value_or(c10::IValue());
    const bool pads_depth = known.isIntList() && known.toIntList().size() >= 6;
    return pads_depth || (known.isTensor() && node.kind() == c10::aten::linear && known.toTensor().dim() == 2 &&
                          mps_rules::is_unsafe_length_of_sum(known.toTensor().size(-1)));
  };
  return std::ranges::any_of(node.inputs(), is_sign);
}

class StaticChecker {
 public:
  StaticChecker(const Program& program, const Stack& inputs, const Device& device, PlacementConstraints known)
      : self_(program.self),
        device_(device),
        repaired_(program, inputs, device, known),
        as_written_(program, inputs, device, {}, DeviceAnalysis::Reading::AsWritten),
        found_{{}, std::move(known)} {}

  void visit(const Node& node) {
    const bool given_unheld =
        std::ranges::any_of(node.inputs(), [&](const Value* input) { return unheld_.contains(input); });
    if (!(is_operator(node) ? makes_unheld(node, given_unheld) : given_unheld)) return;
    std::ranges::copy_if(node.outputs(), std::inserter(unheld_, unheld_.end()),
                         [](const Value* result) { return can_hold_tensors(result->type()); });
  }

  Support take() { return std::move(found_); }

 private:
  bool makes_unheld(const Node& node, bool given_unheld) {
    PlacementConstraints& constraints = found_.constraints;
    if (constraints.on_host.contains(&node)) return constraints.results_stay_on_host.contains(&node);
    if (!repaired_.is_meant_for_device(node)) return false;
    auto refusal = foreseen_refusal(node, device_, self_);
    if (!refusal && !given_unheld) return false;
    constraints.on_host.insert(&node);
    if (refusal) {
      refusal->own_choice = as_written_.where_it_runs(node) == RunsOn::Host;
      found_.refusals.push_back(*refusal);
    }
    const bool has_unheld =
        given_unheld || (refusal && refusal->is_about_float64()) || op_name(node).starts_with("aten::quantize_");
    if (!has_unheld || !keeps_unheld_dtype(node, device_)) return false;
    constraints.results_stay_on_host.insert(&node);
    return true;
  }

  torch::jit::Module self_;
  const Device& device_;
  DeviceAnalysis repaired_;
  DeviceAnalysis as_written_;
  Support found_;
  std::set<const Value*> unheld_;
};

}  // namespace

Support check_support_statically(const Program& program, const Stack& inputs, const Device& device,
                                 PlacementConstraints known) {
  StaticChecker checker(program, inputs, device, std::move(known));
  for (const Node* node : all_nodes(*program.graph)) checker.visit(*node);
  return checker.take();
}

bool foresees_refusal(const Program& program, const Stack& inputs, const Device& device) {
  const auto is_unheld = [&](const at::Tensor& tensor) { return !device.holds(tensor); };
  const auto is_trouble = [&](const Node* node) {
    if (const auto constant = constant_tensor(*node)) return constant->dim() > 0 && is_unheld(*constant);
    // CUDA would not throw, but crash on weights that were packed for the CPU.
    if (op_name(*node).starts_with("quantized::")) return true;
    return device.follows_mps_rules() && is_operator(*node) &&
           (mps_rules::missing_kernel(node->schema()) || may_be_silently_wrong(*node, program.self));
  };
  return device.needs_placement() && (std::ranges::any_of(tensors_in(inputs), is_unheld) ||
                                      std::ranges::any_of(tensors_in(program.self._ivalue()), is_unheld) ||
                                      std::ranges::any_of(all_nodes(*program.graph), is_trouble));
}

bool has_branches(const Program& program) {
  return std::ranges::any_of(program.graph->nodes(), [](const Node* node) { return !node->blocks().empty(); });
}

bool has_silent_limit_in_branch(const Program& program, const Device& device) {
  return device.follows_mps_rules() && std::ranges::any_of(all_nodes(*program.graph), [&](const Node* node) {
           return node->owningBlock() != program.graph->block() && is_operator(*node) &&
                  may_be_silently_wrong(*node, program.self);
         });
}

}  // namespace mpsrun
