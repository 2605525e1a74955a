// Judges the device's outputs against the CPU's.
#pragma once

#include "graph/adapt/adapted_model.h"
#include "measure/compare/noise.h"
#include "session/reference.h"

namespace mpsrun {

enum class KernelCheck : uint8_t { Never, BeyondRounding, Always };

// What a device gave for a call, and the means to look closer.
struct Evidence {
  const Leaves& outputs;
  const Reference& reference;
  Rerun on_device;
  RoundingNoise& noise;  // It has the same call on the CPU.
  KernelCheck kernel_check = KernelCheck::BeyondRounding;
  std::optional<Rerun> for_kernels{};  // A cheaper call than `on_device` with the same outputs and no random numbers.
};

struct Verdict {
  Comparison comparison;
  Findings findings;
  std::set<std::string> random_outputs{};
  double kernel_check_seconds = 0;

  bool differs() const { return comparison.status == Status::Mismatch; }
  bool has(FindingKind kind) const { return has_kind(findings, kind); }
};

// Random numbers, ties, a value near zero and a difference beyond rounding each take further runs.
Verdict compare_with_cpu(const Evidence& evidence, const Criteria& criteria, const Progress& progress);

// Of what a call writes to the model's state, which only its next outputs would show.
Verdict judge_new_state(Rerun on_device, Rerun on_cpu, Criteria criteria, const Progress& progress);

// For the adapted program, on its own device or another.
Criteria criteria_for(const AdaptedModel& adapted, const ComparisonOptions& options, const Device& device);

// Throws Mismatch if there is one. The other arguments are for its message.
void require_match(const Comparison& comparison, bool tried_repair = false, const std::string& expected_file = {});

}  // namespace mpsrun
