#include "graph/adapt/support/policy.h"

#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/dtype.h"
#include "data/tensor/nested.h"
#include "data/tensor/schema.h"
#include "graph/ir/source_lines.h"

namespace mpsrun {
namespace {

// Work on float64 parameters is never the model's own detour: a plain .to(device) already fails on them.
bool is_own_choice(const Refusal& refusal, const LoadedModel& model) {
  const auto is_registered_float64 = [](const Weight& weight) {
    return is_float64(weight.dtype) && (weight.kind == Weight::Kind::Parameter || weight.kind == Weight::Kind::Buffer);
  };
  return refusal.own_choice &&
         (!refusal.is_about_float64() || std::ranges::none_of(model.weights(), is_registered_float64));
}

// model.float() casts only real parameters and buffers.
const char* narrowing_remedy(const Weight& weight) {
  if (c10::isComplexType(weight.dtype)) return "In Python, make it complex64; model.float() leaves it alone.";
  if (weight.kind == Weight::Kind::Parameter || weight.kind == Weight::Kind::Buffer)
    return "In Python, call model.float() before exporting.";
  return "In Python, make this tensor in float32; it is no parameter or buffer, so model.float() leaves it alone.";
}

Finding finding_for(const Refusal& refusal, FindingKind kind, Severity severity, const std::string& message) {
  const std::string op = op_name(*refusal.node);
  return {kind,
          severity,
          concat(op, ' ', message),
          where_of(*refusal.node),
          op,
          severity == Severity::Note ? "" : python_remedy(refusal)};
}

}  // namespace

std::string python_remedy(const Refusal& refusal) {
  const std::string op = op_name(*refusal.node);
  const bool is_editable = !is_in_library(*refusal.node);
  if (refusal.cause == RefusalCause::NotLowered) return {};
  if (refusal.is_about_float64())
    return is_editable ? "In Python, compute this in float32, or between .cpu() and .float().to(device)." : "";
  if (contains(op, "quantize")) return "In Python, export the model unquantized; float16 halves its size.";
  if (refusal.cause == RefusalCause::IndivisibleSizes)
    return "In Python, resize or pad to a multiple of the output's size.";
  if (contains(op, "nested") || contains(op, "_transformer_") || contains(op, "multi_head")) return fast_path_remedy;
  return is_editable ? "In Python, use other operators, or call it between .cpu() and .to(device)." : "";
}

Findings float64_offenders(const Support& support, const LoadedModel& model, const Stack& inputs,
                           const Device& device) {
  Findings offenders;
  std::vector<const Refusal*> work;
  for (const Refusal& refusal : support.refusals) {
    if (refusal.is_about_float64() && !is_own_choice(refusal, model)) work.push_back(&refusal);
  }
  if (work.empty() || device.holds(at::kDouble)) return offenders;

  for (const Weight& weight : model.weights()) {
    if (is_float64(weight.dtype))
      add_once(offenders,
               {FindingKind::Float64, Severity::Error, concat(weight.label(), " is ", dtype_name(weight.dtype)),
                where_of(*weight.reader), "", narrowing_remedy(weight)});
  }
  // Such a model would widen a float32 input again.
  const char* input_remedy = "Give it as float32.";
  if (!offenders.empty()) input_remedy = "";
  if (model.is_exported()) input_remedy = "In Python, export it from an example in float32.";
  const std::vector<c10::Argument> parameters = parameters_of(model.schema());
  for (size_t i = 0; i < inputs.size(); ++i) {
    visit_leaves(inputs[i], parameters[i].name(), [&](const std::string& name, const c10::IValue& leaf) {
      if (!leaf.isTensor() || !is_float64(leaf.toTensor().scalar_type())) return;
      offenders.push_back({FindingKind::Float64, Severity::Error,
                           concat("input ", name, " is ", dtype_name(leaf.toTensor().scalar_type())), "", "",
                           input_remedy});
    });
  }
  for (const Refusal* refusal : work) {
    if (refusal->cause == RefusalCause::MakesFloat64)
      add_once(offenders, finding_for(*refusal, FindingKind::Float64, Severity::Error, "makes float64"));
  }
  if (offenders.empty())
    offenders.push_back(finding_for(*work.front(), FindingKind::Float64, Severity::Error, "is given float64"));
  return offenders;
}

Findings judge_refusals(const Support& support, const LoadedModel& model, const Stack& inputs, const Device& device,
                        RefusalPolicy policy, const std::vector<const Node*>& requested) {
  const Findings offenders =
      policy.float64 == Float64Policy::Cpu ? Findings() : float64_offenders(support, model, inputs, device);
  Findings findings = offenders;

  std::vector<std::string> forbidden;
  for (const Refusal& refusal : support.refusals) {
    const Node& node = *refusal.node;
    if (std::ranges::count(requested, &node) > 0) continue;
    if (is_own_choice(refusal, model)) {
      add_once(findings, finding_for(refusal, FindingKind::OwnCpuWork, Severity::Note,
                                     "stays on the CPU, where the model puts it: " + refusal.reason));
    } else if (!refusal.is_about_float64() && policy.fallback == FallbackPolicy::Error) {
      add_once(findings, finding_for(refusal, FindingKind::UnsupportedOperator, Severity::Error,
                                     "is refused: " + refusal.reason));
      if (std::ranges::count(forbidden, op_name(node)) == 0) forbidden.push_back(op_name(node));
    } else if (!refusal.is_about_float64() || offenders.empty()) {
      add_once(findings, finding_for(refusal, FindingKind::CpuFallback, Severity::Repaired,
                                     "runs on the CPU: " + refusal.reason));
    }
  }
  if (!offenders.empty()) {
    throw ErrorWithFindings(
        {ExitCode::FailsOnDevice, concat("the model needs float64, which ", device.label(), " does not have"),
         "--float64 cast narrows it to float32; --float64 cpu keeps that work on the CPU."},
        findings);
  }
  if (!forbidden.empty()) {
    throw ErrorWithFindings({ExitCode::FailsOnDevice, concat(device.label(), " cannot run ", list_some(forbidden, 6)),
                             "--fallback cpu runs such operators on the CPU."},
                            findings);
  }
  return findings;
}

}  // namespace mpsrun
