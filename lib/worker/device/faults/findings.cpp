#include "device/faults/findings.h"

#include "base/text.h"

namespace mpsrun {
namespace {

struct WorkaroundWords {
  const char* done;
  const char* in_python;
};

WorkaroundWords words_for(mps_rules::Workaround workaround) {
  using mps_rules::Workaround;
  switch (workaround) {
    case Workaround::Contiguous: return {"gets contiguous inputs", "call .contiguous() first"};
    case Workaround::Float32: return {"computes in float32", "compute this in float32"};
    case Workaround::SeparateBias: return {"gets its bias added afterwards", "write F.linear(x, weight) + bias"};
    case Workaround::RaisedMask: return {"gets no finite mask below -2e38", "use a mask of bools, or -1e9"};
    case Workaround::Placement: return {"gets a copy of its operand", "call .clone() on the view first"};
    case Workaround::Cpu: break;
  }
  return {"runs on the CPU", "call it between .cpu() and .to(device)"};
}

std::string span_of(const mps_rules::Versions& versions) {
  if (versions.last.empty()) return versions.first + " and later";
  return versions.first == versions.last ? versions.first : concat(versions.first, " to ", versions.last);
}

std::string history_of(const mps_rules::MetFault& fault) {
  return concat(fault.rule->effect == mps_rules::Effect::Aborts ? "has aborted" : "has given wrong numbers",
                " on MPS for ", fault.circumstance);
}

}  // namespace

Finding workaround_finding(const mps_rules::MetFault& fault) {
  return {.kind = FindingKind::Workaround,
          .severity = Severity::Repaired,
          .message = concat(fault.op, ' ', words_for(fault.rule->workaround).done, ": it ", history_of(fault)),
          .op = fault.op};
}

Finding hazard_finding(const mps_rules::MetFault& fault, const std::string& where) {
  const mps_rules::Rule& rule = *fault.rule;
  std::string message = concat(fault.op, ' ', history_of(fault));
  if (!rule.holds_on_macos({0, 0})) message += ", on macOS " + span_of(rule.macos);
  if (!rule.pytorch.last.empty()) message += ", with PyTorch up to " + rule.pytorch.last;
  return {FindingKind::SilentHazard,
          rule.holds_for_linked_libtorch() ? Severity::Warning : Severity::Note,
          message,
          where,
          fault.op,
          concat("mpsrun run avoids that. In Python, ", words_for(rule.workaround).in_python, '.')};
}

}  // namespace mpsrun
