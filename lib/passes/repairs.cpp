#include "passes/repairs.h"

#include "base/text.h"
#include "base/wording.h"
#include "device/mps_rules.h"
#include "formats/dtype.h"
#include "model/source.h"

namespace mpsrun {
namespace {

bool is_needed_on_device(const Weight& weight, const Locations& locations) {
  const Node& reader = *weight.reader;
  if (!is_operator(reader)) return true;
  const auto is_host_argument = [&](const torch::jit::Use& use) {
    return use.user == &reader && mps_rules::argument_must_stay_on_host(reader.schema(), use.offset);
  };
  return locations.site_of(reader) != Site::Host && std::ranges::none_of(weight.value->uses(), is_host_argument);
}

void report_weights(const std::vector<Weight>& weights, const Device& device, const Locations& locations,
                    Findings& findings) {
  std::vector<std::string> attributes;
  size_t constants = 0;
  for (const Weight& weight : weights) {
    if (c10::isFloat8Type(weight.dtype) && !device.holds(weight.dtype)) {
      add_once(findings, {"weight_widened", Severity::Repaired,
                          concat(weight.label(), " is ", dtype_name(weight.dtype), ", which ", device.type(),
                                 " lacks, so it is widened on the CPU"),
                          where_of(*weight.reader)});
    }
    if (!device.holds(weight.dtype) || !is_needed_on_device(weight, locations)) continue;
    if (weight.kind == Weight::Kind::Attribute) attributes.push_back(weight.name);
    if (weight.kind == Weight::Kind::Constant) ++constants;
  }
  if (!attributes.empty()) {
    findings.push_back({.kind = "moved_attribute",
                        .severity = Severity::Repaired,
                        .message = concat("moved ", count_of(attributes.size(), "tensor"),
                                          " that .to() leaves behind: ", list_some(attributes)),
                        .hint = "In Python, register them with register_buffer."});
  }
  if (constants > 0) {
    findings.push_back(
        {.kind = "moved_constant",
         .severity = Severity::Repaired,
         .message = concat("moved ", count_of(constants, "tensor"), " that freezing or tracing stored in the graph"),
         .hint = "In Python, save the model unfrozen, with its tensors as parameters or buffers."});
  }
}

}  // namespace

void report_repairs(const Program& program, const Locations& locations, const Device& device, Findings& findings) {
  report_weights(weights_of(program.self, *program.graph), device, locations, findings);
  for (const Node* node : all_nodes(*program.graph)) {
    if (!is_operator(*node) || !named_input(*node, "device") || locations.site_of(*node) != Site::Device) continue;
    const Value* named = given_device(*node);
    const std::string op = op_name(*node);
    if (named && named->node()->kind() == c10::prim::Constant) {
      add_once(findings, {"baked_device", Severity::Repaired,
                          concat(op, " has a fixed device, and now follows the model's"), where_of(*node), op,
                          "Tracing records the device it ran on. In Python, script this part with device=x.device."});
    } else if (!named && operands_of(*node).empty()) {
      add_once(findings,
               {"default_device", Severity::Repaired, concat(op, " names no device, and now follows the model's"),
                where_of(*node), op, "In Python, pass device=x.device."});
    }
  }
}

}  // namespace mpsrun
