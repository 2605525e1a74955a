// Judges the device's outputs against the CPU's.
#pragma once

#include "adapt/adapted_model.h"
#include "measure/compare/compare.h"
#include "pipeline/reference.h"

namespace mpsrun {

struct Verdict {
  Comparison comparison;
  Findings findings;
};

// Allows for random outputs and for ties, which can take further runs. Skips a call that has no reference.
Verdict compare_with_cpu(LoadedModel& model, const Call& call, const AdaptedModel& adapted, const Leaves& outputs,
                         const ComparisonOptions& options, const Progress& progress,
                         const std::set<std::string>& known_random = {});

std::set<std::string> random_outputs_in(const Comparison& comparison);

// For the adapted program, on its own device or another.
Criteria criteria_for(const AdaptedModel& adapted, const ComparisonOptions& options, const Device& device);
inline Criteria criteria_for(const AdaptedModel& adapted, const ComparisonOptions& options) {
  return criteria_for(adapted, options, *adapted.device);
}

// Throws Mismatch if there is one. The other arguments are for its message.
void require_match(const Comparison& comparison, bool tried_repair = false, const std::string& expected_file = {});

}  // namespace mpsrun
