#include "jobs/refusals.h"

#include "formats/dtype.h"
#include "formats/nested.h"
#include "model/source.h"
#include "passes/repairs.h"
#include "protocol/text.h"
#include "values/bind.h"

namespace mpsrun {
namespace {

bool is_float64(c10::ScalarType dtype) { return c10::toRealValueType(dtype) == at::kDouble; }

// Work on float64 parameters is never the model's own detour: a plain .to(device) already fails on them.
bool is_own_choice(const Refusal& refusal, const Subject& subject) {
  const auto is_registered_float64 = [](const Weight& weight) {
    return is_float64(weight.dtype) && (weight.kind == Weight::Kind::Parameter || weight.kind == Weight::Kind::Buffer);
  };
  return refusal.own_choice && (!refusal.float64 || std::ranges::none_of(subject.weights(), is_registered_float64));
}

Finding about(const Node& node, const std::string& kind, Severity severity, const std::string& message) {
  return {kind, severity, concat(op_name(node), ' ', message), where_of(node), op_name(node)};
}

}  // namespace

Findings float64_offenders(const Survey& survey, const Subject& subject, const Stack& inputs, const Device& device) {
  Findings offenders;
  std::vector<const Refusal*> work;
  for (const Refusal& refusal : survey.refusals) {
    if (refusal.float64 && !is_own_choice(refusal, subject)) work.push_back(&refusal);
  }
  if (work.empty() || device.holds(at::kDouble)) return offenders;

  for (const Weight& weight : subject.weights()) {
    if (is_float64(weight.dtype))
      add_once(offenders, {"float64", Severity::Error, concat(weight.label(), " is ", dtype_name(weight.dtype)),
                           where_of(*weight.reader)});
  }
  const std::vector<c10::Argument> parameters = parameters_of(subject.schema());
  for (size_t i = 0; i < inputs.size(); ++i) {
    visit_leaves(inputs[i], parameters[i].name(), [&](const std::string& name, const c10::IValue& leaf) {
      if (!leaf.isTensor() || !is_float64(leaf.toTensor().scalar_type())) return;
      offenders.push_back(
          {"float64", Severity::Error, concat("input ", name, " is ", dtype_name(leaf.toTensor().scalar_type()))});
    });
  }
  for (const Refusal* refusal : work) {
    if (refusal->widens) add_once(offenders, about(*refusal->node, "float64", Severity::Error, "makes float64"));
  }
  if (offenders.empty())
    offenders.push_back(about(*work.front()->node, "float64", Severity::Error, "is given float64"));
  return offenders;
}

void settle_refusals(const Survey& survey, const Subject& subject, const Stack& inputs, const Device& device,
                     const std::vector<const Node*>& requested, Findings& findings) {
  const Job& job = subject.job();
  const Findings offenders =
      job.float64 == Float64Policy::Cpu ? Findings() : float64_offenders(survey, subject, inputs, device);
  findings.insert(findings.end(), offenders.begin(), offenders.end());

  std::vector<std::string> forbidden;
  for (const Refusal& refusal : survey.refusals) {
    const Node& node = *refusal.node;
    if (std::ranges::count(requested, &node) > 0) continue;
    if (is_own_choice(refusal, subject)) {
      add_once(findings, about(node, "own_cpu_work", Severity::Note,
                               "stays on the CPU, where the model puts it: " + refusal.reason));
    } else if (!refusal.float64 && job.fallback == FallbackPolicy::Error) {
      add_once(findings, about(node, "unsupported_operator", Severity::Error, "is refused: " + refusal.reason));
      if (std::ranges::count(forbidden, op_name(node)) == 0) forbidden.push_back(op_name(node));
    } else if (!refusal.float64 || offenders.empty()) {
      add_once(findings, about(node, "cpu_fallback", Severity::Repaired, "runs on the CPU: " + refusal.reason));
    }
  }
  if (!offenders.empty()) {
    throw Error(ExitCode::FailsOnDevice, concat("the model needs float64, which ", device.type(), " does not have"),
                "--float64 cast narrows it to float32; --float64 cpu keeps that work on the CPU.");
  }
  if (!forbidden.empty()) {
    throw Error(ExitCode::FailsOnDevice, concat(device.type(), " cannot run ", list_some(forbidden, 6)),
                "--fallback cpu runs such operators on the CPU.");
  }
}

}  // namespace mpsrun
