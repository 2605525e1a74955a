#include "jobs/refusals.h"

#include "base/text.h"
#include "base/wording.h"
#include "formats/dtype.h"
#include "formats/nested.h"
#include "model/source.h"
#include "passes/repairs.h"
#include "values/bind.h"

namespace mpsrun {
namespace {

// Work on float64 parameters is never the model's own detour: a plain .to(device) already fails on them.
bool is_own_choice(const Refusal& refusal, const Subject& subject) {
  const auto is_registered_float64 = [](const Weight& weight) {
    return is_float64(weight.dtype) && (weight.kind == Weight::Kind::Parameter || weight.kind == Weight::Kind::Buffer);
  };
  return refusal.own_choice && (!refusal.float64 || std::ranges::none_of(subject.weights(), is_registered_float64));
}

Finding finding_for(const Refusal& refusal, const std::string& kind, Severity severity, const std::string& message) {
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
  if (refusal.float64) return "In Python, compute this in float32, or between .cpu() and .float().to(device).";
  if (contains(op, "quantize")) return "In Python, export the model unquantized; float16 halves its size.";
  if (contains(refusal.reason, "sizes that divide"))
    return "In Python, resize or pad to a multiple of the output's size.";
  if (contains(op, "nested") || contains(op, "_transformer_") || contains(op, "multi_head"))
    return "In Python, call torch.backends.mha.set_fastpath_enabled(False) before tracing.";
  return "In Python, use other operators, or call it between .cpu() and .to(device).";
}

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
                           where_of(*weight.reader), "", "In Python, call model.float() before exporting."});
  }
  const std::vector<c10::Argument> parameters = parameters_of(subject.schema());
  for (size_t i = 0; i < inputs.size(); ++i) {
    visit_leaves(inputs[i], parameters[i].name(), [&](const std::string& name, const c10::IValue& leaf) {
      if (!leaf.isTensor() || !is_float64(leaf.toTensor().scalar_type())) return;
      offenders.push_back({"float64", Severity::Error,
                           concat("input ", name, " is ", dtype_name(leaf.toTensor().scalar_type())), "", "",
                           "Give it as float32."});
    });
  }
  for (const Refusal* refusal : work) {
    if (refusal->widens) add_once(offenders, finding_for(*refusal, "float64", Severity::Error, "makes float64"));
  }
  if (offenders.empty())
    offenders.push_back(finding_for(*work.front(), "float64", Severity::Error, "is given float64"));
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
      add_once(findings, finding_for(refusal, "own_cpu_work", Severity::Note,
                                     "stays on the CPU, where the model puts it: " + refusal.reason));
    } else if (!refusal.float64 && job.fallback == FallbackPolicy::Error) {
      add_once(findings,
               finding_for(refusal, "unsupported_operator", Severity::Error, "is refused: " + refusal.reason));
      if (std::ranges::count(forbidden, op_name(node)) == 0) forbidden.push_back(op_name(node));
    } else if (!refusal.float64 || offenders.empty()) {
      add_once(findings,
               finding_for(refusal, "cpu_fallback", Severity::Repaired, "runs on the CPU: " + refusal.reason));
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
