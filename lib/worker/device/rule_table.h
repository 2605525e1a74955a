// The rules of rules.txt and dtype_rules.txt.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <optional>
#include <string>
#include <vector>

#include "device/rule_conditions.h"

namespace mpsrun::mps_rules {

enum class Effect : uint8_t {
  Refused,
  Wrong,       // Without any error.
  ClosesRows,  // Attention takes a finite mask for minus infinity.
  Unreliable,  // Wrong on some Macs. The emulator computes it right.
  Aborts,      // On some Macs.
  FallsBack,   // libtorch runs it on the CPU, with a warning.
};

// How a fault is avoided. Each keeps the numbers.
enum class Workaround : uint8_t {
  Cpu,
  Contiguous,
  Float32,
  SeparateBias,
  RaisedMask,  // A pass over the graph does that.
  Placement,   // A placed graph makes no such call.
};

// A major and a minor number.
using Version = std::pair<int, int>;

// Of "15.1.2" or "26".
Version parse_version(const std::string& text);

// "2.11-2.13", or "2.11-" from then on.
struct Versions {
  std::string first = "0";
  std::string last{};

  bool include(Version version) const;
};

struct Rule {
  Effect effect{};
  std::vector<std::string> operators{};  // As "aten::linear".
  std::vector<std::string> dtypes{};
  Condition condition = nullptr;
  Versions pytorch{};
  Versions macos{};  // Major versions.
  std::string source{};
  Workaround workaround = Workaround::Cpu;
  std::string probe{};  // A small call that shows the fault, as device/faults/probes.h reads it.

  bool holds_for_linked_libtorch() const;
  bool holds_on_macos(Version version) const { return macos.include({version.first, 0}); }

  // What it objects to in this call, in words.
  std::optional<std::string> objection(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments) const;
};

// The rules that have a probe, for every version of PyTorch. A rule covers each overload, and the in-place form.
const std::vector<const Rule*>& known_faults();
const std::vector<const Rule*>& known_faults_of(const c10::FunctionSchema& schema);

// These two are about the rules for the linked libtorch.

// Whether a rule with this effect names the operator, whatever its arguments.
bool has_rule(const c10::FunctionSchema& schema, Effect effect);

// What such a rule objects to in these arguments, if one does.
std::optional<std::string> objection(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments,
                                     Effect effect);

}  // namespace mpsrun::mps_rules
