#include "passes/scan.h"

#include "base/text.h"
#include "device/mps_rules.h"
#include "formats/dtype.h"
#include "formats/nested.h"
#include "passes/retype.h"

namespace mpsrun {
namespace {

std::optional<Refusal> foreseen_refusal(const Node& node, const Device& device, const torch::jit::Module& self) {
  for (const Value* input : node.inputs()) {
    const auto known = is_tensor(input) ? static_value(input, self) : std::nullopt;
    if (!known || !known->isTensor() || device.holds(known->toTensor()) || is_float64_scalar(*known)) continue;
    return Refusal{&node, describe_unheld(known->toTensor(), device), is_float64(known->toTensor())};
  }
  if (const auto dtype = requested_dtype(node); dtype && !device.holds(*dtype) && !c10::isQIntType(*dtype)) {
    const bool float64 = is_float64(*dtype);
    return Refusal{&node, concat(device.type(), " has no ", dtype_name(*dtype)), float64, float64};
  }
  const auto missing = device.follows_mps_rules() ? mps_rules::missing_kernel(node.schema()) : std::nullopt;
  return missing ? std::optional(Refusal{&node, describe_missing(*missing, node)}) : std::nullopt;
}

// Without a run, results are taken to keep a dtype that the device lacks until something casts them.
bool keeps_unheld_dtype(const Node& node, const Device& device) {
  const auto dtype = requested_dtype(node);
  return dtype ? !device.holds(*dtype) : !contains(op_name(node), "dequantize") && node.kind() != c10::aten::type_as;
}

class Scanner {
 public:
  Scanner(const Program& program, const Stack& inputs, const Device& device, Directions surveyed)
      : self_(program.self),
        device_(device),
        hoped_(program, inputs, device, surveyed),
        as_written_(program, inputs, device, {}, Locations::Reading::AsWritten),
        found_{{}, std::move(surveyed)} {}

  void visit(const Node& node) {
    const bool given_unheld =
        std::ranges::any_of(node.inputs(), [&](const Value* input) { return unheld_.contains(input); });
    if (!(is_operator(node) ? makes_unheld(node, given_unheld) : given_unheld)) return;
    std::ranges::copy_if(node.outputs(), std::inserter(unheld_, unheld_.end()),
                         [](const Value* result) { return can_hold_tensors(result->type()); });
  }

  Survey take() { return std::move(found_); }

 private:
  bool makes_unheld(const Node& node, bool given_unheld) {
    Directions& directions = found_.directions;
    if (directions.on_host.contains(&node)) return directions.results_stay_on_host.contains(&node);
    if (!hoped_.is_meant_for_device(node)) return false;
    auto refusal = foreseen_refusal(node, device_, self_);
    if (!refusal && !given_unheld) return false;
    directions.on_host.insert(&node);
    if (refusal) {
      refusal->own_choice = as_written_.site_of(node) == Site::Host;
      found_.refusals.push_back(*refusal);
    }
    const bool has_unheld =
        given_unheld || (refusal && refusal->float64) || op_name(node).starts_with("aten::quantize_");
    if (!has_unheld || !keeps_unheld_dtype(node, device_)) return false;
    directions.results_stay_on_host.insert(&node);
    return true;
  }

  torch::jit::Module self_;
  const Device& device_;
  Locations hoped_;
  Locations as_written_;
  Survey found_;
  std::set<const Value*> unheld_;
};

}  // namespace

Survey scan(const Program& program, const Stack& inputs, const Device& device, Directions surveyed) {
  Scanner scanner(program, inputs, device, std::move(surveyed));
  for (const Node* node : all_nodes(*program.graph)) scanner.visit(*node);
  return scanner.take();
}

bool foresees_refusal(const Program& program, const Stack& inputs, const Device& device) {
  const auto is_unheld = [&](const at::Tensor& tensor) { return !device.holds(tensor); };
  const auto is_trouble = [&](const Node* node) {
    if (const auto constant = constant_tensor(*node)) return constant->dim() > 0 && is_unheld(*constant);
    return device.follows_mps_rules() && is_operator(*node) &&
           (mps_rules::missing_kernel(node->schema()) || mps_rules::can_be_silently_wrong(node->schema()));
  };
  return !device.is_cpu() && (std::ranges::any_of(tensors_in(inputs), is_unheld) ||
                              std::ranges::any_of(tensors_in(program.self._ivalue()), is_unheld) ||
                              std::ranges::any_of(all_nodes(*program.graph), is_trouble));
}

}  // namespace mpsrun
