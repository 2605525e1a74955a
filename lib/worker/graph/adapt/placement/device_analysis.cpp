#include "graph/adapt/placement/device_analysis.h"

#include <ATen/ops/empty.h>

#include <ranges>

#include "data/tensor/nested.h"
#include "device/mps_rules.h"

namespace mpsrun {
namespace {

c10::Symbol detour_mark() { return c10::Symbol::attr("mpsrun_detour"); }

bool is_module(const Value* value) { return value->type()->is_module(); }

bool carries_tensors(const Value* value) { return !is_module(value) && can_hold_tensors(value->type()); }

// Two names for one list or dict see each other's changes, so devices flow both ways between them.
bool is_shared_container(const Value* value) {
  return carries_tensors(value) && !value->type()->isSubtypeOf(*c10::OptionalType::ofTensor());
}

bool only_reads_one_tensor(const Node& node) {
  if (node.outputs().size() == 1 && mps_rules::result_is_on_host(node.schema(), 0)) return true;
  return operands_of(node).size() == 1 && !aliased_input(node) && std::ranges::none_of(node.outputs(), carries_tensors);
}

bool reads_value_on_host(const Node& node) {
  static const std::set<std::string> readers{"aten::Int",  "aten::IntImplicit",   "aten::Float",         "aten::Bool",
                                             "aten::item", "aten::FloatImplicit", "aten::ScalarImplicit"};
  return readers.contains(op_name(node));
}

bool keeps_rank(const Node& node) {
  return is_pointwise(node) || node.kind() == c10::aten::to || node.kind() == c10::aten::detach ||
         node.kind() == c10::aten::floor_divide;
}

}  // namespace

std::vector<size_t> operands_of(const Node& node) {
  std::vector<size_t> operands;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    const Value* input = node.input(i);
    if (input->type()->kind() != c10::TypeKind::ClassType && carries_tensors(input)) operands.push_back(i);
  }
  return operands;
}

bool is_operand_list(const Value* value) {
  return value->node()->kind() == c10::prim::ListConstruct &&
         std::ranges::all_of(value->uses(), [](const torch::jit::Use& use) { return is_operator(*use.user); });
}

bool is_stored(const torch::jit::Use& use) {
  return !is_operator(*use.user) && (use.user->outputs().size() != 1 || !is_operand_list(use.user->output()));
}

Value* given_device(const Node& node) {
  Value* device = named_input(node, "device");
  return device && !device->mustBeNone() ? device : nullptr;
}

void mark_detours(const Program& program, const DeviceAnalysis& analysis) {
  for (Node* node : all_nodes(*program.graph)) {
    if (is_operator(*node) && analysis.is_on_detour(*node) && analysis.where_it_runs(*node) == RunsOn::Host)
      node->i_(detour_mark(), 1);
  }
}

Stack assumed_inputs(const Program& program) { return Stack(program.graph->inputs().size() - 1, at::empty({1})); }

DeviceAnalysis::DeviceAnalysis(const Program& program, const Stack& inputs, const Device& device,
                               PlacementConstraints constraints, Reading reading)
    : self_(program.self),
      device_(device),
      constraints_(std::move(constraints)),
      reading_(reading),
      written_(written_values(program.graph)) {
  const std::vector<Node*> nodes = all_nodes(*program.graph);
  find_work_for_host(nodes);
  // What this device cannot hold, another that runs a saved copy may.
  for (size_t i = 0; i < inputs.size(); ++i)
    devices_[program.graph->inputs()[i + 1]] = of_tensors(inputs[i]) | may_be::on_device;
  for (const std::string& name : constraints_.roaming_attributes)
    attributes_[name] = may_be::on_device | may_be::on_host_by_fallback;

  // Bits are only ever added, so this ends.
  do {
    changed_ = false;
    for (const Node* node : nodes) {
      if (is_operator(*node)) {
        for (const Value* result : node->outputs()) {
          if (carries_tensors(result)) add(devices_[result], of_result(*node, result));
        }
      } else if (!node->blocks().empty()) {
        flow_through_blocks(*node);
      } else if (node->kind() == c10::prim::GetAttr || node->kind() == c10::prim::SetAttr) {
        flow_through_attribute(*node);
      } else {
        flow_through_containers(*node);
      }
    }
  } while (changed_);
}

void DeviceAnalysis::find_work_for_host(const std::vector<Node*>& nodes) {
  const auto is_host_use = [&](const torch::jit::Use& use) {
    return only_read_on_host_.contains(use.user) || reads_value_on_host(*use.user) ||
           (is_operator(*use.user) && mps_rules::argument_must_stay_on_host(use.user->schema(), use.offset));
  };
  for (const Node* node : std::views::reverse(nodes)) {
    if (!is_operator(*node) && (node->outputs().size() != 1 || !is_operand_list(node->output()))) continue;
    bool used = false;
    bool only_on_host = true;
    for (const Value* result : node->outputs()) {
      used = used || result->hasUses();
      only_on_host = only_on_host && carries_tensors(result) && !is_written(result) &&
                     std::ranges::all_of(result->uses(), is_host_use);
    }
    if (used && only_on_host) only_read_on_host_.insert(node);
  }
}

DeviceSet DeviceAnalysis::of_tensors(const c10::IValue& value) const {
  DeviceSet found = 0;
  for (const at::Tensor& tensor : tensors_in(value))
    found |= device_.holds(tensor) ? may_be::on_device : may_be::on_host_by_fallback;
  return found;
}

DeviceSet DeviceAnalysis::of(const Value* value) const {
  if (const auto tensor = constant_tensor(value)) {
    if (tensor->dim() == 0) return may_be::host_scalar;
    return reading_ == Reading::AsWritten ? 0 : of_tensors(*tensor);
  }
  const auto found = devices_.find(value);
  return found == devices_.end() ? 0 : found->second;
}

DeviceSet DeviceAnalysis::of_operands(const Node& node) const {
  DeviceSet found = 0;
  for (const size_t i : operands_of(node)) {
    if (!mps_rules::argument_must_stay_on_host(node.schema(), i)) found |= of(node.input(i));
  }
  return found;
}

bool DeviceAnalysis::is_on_detour(const Node& node) const {
  DeviceSet computed = 0;
  for (const size_t i : operands_of(node)) {
    const Value* operand = node.input(i);
    for (const Value* item : is_operand_list(operand) ? operand->node()->inputs() : at::ArrayRef(operand))
      computed |= constant_tensor(item) ? 0 : of(item);
  }
  return (computed & ~may_be::host_scalar) == may_be::on_host;
}

bool DeviceAnalysis::depends_on_device(const Value* value) const {
  if (is_operand_list(value)) {
    return std::ranges::any_of(value->node()->inputs(), [&](const Value* item) { return depends_on_device(item); });
  }
  return !constant_tensor(value) && (of(value) & may_be::on_device) != 0;
}

// For factories, and for `to` with a device or another tensor.
std::optional<RunsOn> DeviceAnalysis::by_named_device(const Node& node) const {
  const Value* device = given_device(node);
  const Value* device_source =
      node.kind() == c10::aten::to || node.kind() == c10::aten::type_as ? named_input(node, "other") : nullptr;
  if (device && device->node()->kind() == c10::prim::device) device_source = device->node()->input();
  if (device_source) return of(device_source) == may_be::on_host ? RunsOn::Host : RunsOn::Device;
  if (device || (operands_of(node).empty() && named_input(node, "device"))) {
    const bool names_cpu = device == nullptr || device->node()->kind() == c10::prim::Constant;
    return reading_ == Reading::AsWritten && names_cpu ? RunsOn::Host : RunsOn::Device;
  }
  return std::nullopt;
}

RunsOn DeviceAnalysis::where_it_runs(const Node& node) const {
  const bool is_sent_to_host = constraints_.on_host.contains(&node) || node.kind() == c10::Symbol::aten("cpu");
  if (is_sent_to_host) return RunsOn::Host;

  if (only_reads_one_tensor(node)) return RunsOn::Anywhere;

  const bool is_shape_arithmetic =
      only_read_on_host_.contains(&node) &&
      std::ranges::none_of(node.inputs(), [&](const Value* input) { return depends_on_device(input); });
  if (is_shape_arithmetic) return RunsOn::Host;

  if (const auto named = by_named_device(node)) return *named;

  if (const auto aliased = aliased_input(node)) {
    const DeviceSet base = of(node.input(*aliased));
    if ((base & ~may_be::on_device) == 0) return RunsOn::Device;
    return (base & may_be::on_device) == 0 ? RunsOn::Host : RunsOn::WithAliasedInput;
  }

  // With no operand and no device argument, as in a custom operator that makes a tensor, it runs where it likes.
  if (operands_of(node).empty()) return RunsOn::Anywhere;

  const bool may_follow_detour = reading_ == Reading::Unfrozen || node.hasAttribute(detour_mark());
  if (may_follow_detour && is_on_detour(node)) return RunsOn::Host;
  const DeviceSet operands = of_operands(node);
  const bool has_only_host_operands =
      operands != 0 && (operands & (may_be::on_device | may_be::on_host_by_fallback)) == 0;
  return has_only_host_operands ? RunsOn::Host : RunsOn::Device;
}

bool DeviceAnalysis::is_meant_for_device(const Node& node) const {
  const RunsOn site = where_it_runs(node);
  return site != RunsOn::Anywhere && (site != RunsOn::Host || (of_operands(node) & may_be::on_host_by_fallback) != 0);
}

bool DeviceAnalysis::returns_at_once(const Value* result) const {
  const Node* node = result->node();
  if (!constraints_.on_host.contains(node) || constraints_.results_stay_on_host.contains(node) ||
      node->kind() == c10::Symbol::aten("cpu"))
    return false;
  return is_written(result) || std::ranges::any_of(result->uses(), is_stored);
}

DeviceSet DeviceAnalysis::of_result(const Node& node, const Value* result) const {
  if (mps_rules::result_is_on_host(node.schema(), result->offset())) {
    return node.kind() == c10::prim::NumToTensor ? may_be::host_scalar : may_be::on_host;
  }
  if (const auto target = written_input(node, result->offset())) return of(node.input(*target));
  // What follows a .cpu() is the model's own choice, and was not probed, whatever the device thinks of its operand.
  if (constraints_.on_host.contains(&node) && node.kind() != c10::Symbol::aten("cpu"))
    return returns_at_once(result) ? may_be::on_device : may_be::on_host_by_fallback;
  switch (where_it_runs(node)) {
    case RunsOn::Device: return may_be::on_device;
    case RunsOn::WithAliasedInput: return of(node.input(aliased_input(node).value_or(0))) | may_be::on_host;
    case RunsOn::Anywhere: return may_be::on_device | may_be::on_host_by_fallback;
    case RunsOn::Host: break;
  }
  const DeviceSet operands = of_operands(node);
  if (operands == may_be::host_scalar && keeps_rank(node)) return may_be::host_scalar;
  return (operands & may_be::on_host_by_fallback) != 0 && node.kind() != c10::Symbol::aten("cpu")
             ? may_be::on_host_by_fallback
             : may_be::on_host;
}

void DeviceAnalysis::add(DeviceSet& to, DeviceSet more) {
  changed_ = changed_ || (to | more) != to;
  to |= more;
}

void DeviceAnalysis::flow(const Value* from, const Value* to) {
  if (!carries_tensors(from) || !carries_tensors(to)) return;
  add(devices_[to], of(from));
  if (is_shared_container(from) && is_shared_container(to)) add(devices_[from], of(to));
}

void DeviceAnalysis::flow_through_blocks(const Node& node) {
  // A loop's block has the counter before the values that it carries, and returns the condition before them.
  const size_t skipped = node.kind() == c10::prim::Loop ? 1 : 0;
  for (const Value* result : node.outputs()) {
    const size_t i = result->offset();
    for (const Block* block : node.blocks()) flow(block->outputs()[i + skipped], result);
    if (node.kind() != c10::prim::Loop) continue;
    flow(node.input(i + 2), result);
    flow(result, node.blocks()[0]->inputs()[i + 1]);
  }
}

void DeviceAnalysis::flow_through_attribute(const Node& node) {
  const bool reads = node.kind() == c10::prim::GetAttr;
  const Value* value = reads ? node.output() : node.input(1);
  if (!carries_tensors(value)) return;
  DeviceSet& attribute = attributes_[node.s(c10::attr::name)];
  if (!reads || is_shared_container(value)) add(attribute, of(value));
  if (reads || is_shared_container(value)) add(devices_[value], attribute);
  if (!reads) return;
  flow(node.input(), value);
  if (const auto saved = static_value(value, self_)) add(devices_[value], of_tensors(*saved));
}

void DeviceAnalysis::flow_through_containers(const Node& node) {
  for (const Value* input : node.inputs()) {
    for (const Value* result : node.outputs()) flow(input, result);
    if (is_shared_container(node.input(0)) && input != node.input(0)) flow(input, node.input(0));
  }
  if (node.kind() == c10::prim::CallMethod)
    add(devices_[node.output()], may_be::on_device | may_be::on_host_by_fallback);
}

}  // namespace mpsrun
