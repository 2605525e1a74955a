#include "graph/adapt/placement/left_behind.h"

#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/dtype.h"
#include "device/mps_rules.h"
#include "graph/ir/source_lines.h"

namespace mpsrun {
namespace {

constexpr const char* move_exported_hint = "In Python, use torch.export.passes.move_to_device_pass in place of .to().";

std::string fixed_device_hint(const Node& node, ModelFormat format) {
  if (format == ModelFormat::Exported) return move_exported_hint;
  return is_in_library(node)
             ? ""
             : "Tracing records the device it ran on. In Python, script this part with device=x.device.";
}

bool is_needed_on_device(const Weight& weight, const DeviceAnalysis& analysis) {
  const Node& reader = *weight.reader;
  if (!is_operator(reader)) return true;
  const auto is_host_argument = [&](const torch::jit::Use& use) {
    return use.user == &reader && mps_rules::argument_must_stay_on_host(reader.schema(), use.offset);
  };
  return analysis.where_it_runs(reader) != RunsOn::Host && std::ranges::none_of(weight.value->uses(), is_host_argument);
}

void report_weights(const std::vector<Weight>& weights, const Device& device, const DeviceAnalysis& analysis,
                    ModelFormat format, Findings& findings) {
  std::vector<std::string> attributes;
  size_t constants = 0;
  for (const Weight& weight : weights) {
    if (c10::isFloat8Type(weight.dtype) && !device.holds(weight.dtype)) {
      add_once(findings, {FindingKind::WeightWidened, Severity::Repaired,
                          concat(weight.label(), " is ", dtype_name(weight.dtype), ", which ", device.type(),
                                 " lacks, so it is widened on the CPU"),
                          where_of(*weight.reader)});
    }
    if (!device.holds(weight.dtype) || !is_needed_on_device(weight, analysis)) continue;
    if (weight.kind == Weight::Kind::Attribute) attributes.push_back(weight.name);
    if (weight.kind == Weight::Kind::Constant) ++constants;
  }
  if (!attributes.empty()) {
    findings.push_back({.kind = FindingKind::MovedAttribute,
                        .severity = Severity::Repaired,
                        .message = concat("moved ", count_of(attributes.size(), "tensor"),
                                          " that .to() leaves behind: ", list_some(attributes)),
                        .hint = format == ModelFormat::Exported ? move_exported_hint
                                                                : "In Python, register them with register_buffer."});
  }
  if (constants > 0) {
    findings.push_back(
        {.kind = FindingKind::MovedConstant,
         .severity = Severity::Repaired,
         .message = concat("moved ", count_of(constants, "tensor"), " that freezing or tracing stored in the graph"),
         .hint = "In Python, save the model unfrozen, with its tensors as parameters or buffers."});
  }
}

}  // namespace

void report_left_behind(const Program& program, const DeviceAnalysis& analysis, const Device& device,
                        ModelFormat format, Findings& findings) {
  report_weights(weights_of(program.self, *program.graph), device, analysis, format, findings);
  for (const Node* node : all_nodes(*program.graph)) {
    if (!is_operator(*node) || !named_input(*node, "device") || analysis.where_it_runs(*node) != RunsOn::Device)
      continue;
    const Value* named = given_device(*node);
    const std::string op = op_name(*node);
    if (named && named->node()->kind() == c10::prim::Constant) {
      add_once(findings, {FindingKind::BakedDevice, Severity::Repaired,
                          concat(op, " has a fixed device, and now follows the model's"), where_of(*node), op,
                          fixed_device_hint(*node, format)});
    } else if (!named && operands_of(*node).empty()) {
      add_once(findings, {FindingKind::DefaultDevice, Severity::Repaired,
                          concat(op, " names no device, and now follows the model's"), where_of(*node), op,
                          is_in_library(*node) ? "" : "In Python, pass device=x.device."});
    }
  }
}

}  // namespace mpsrun
