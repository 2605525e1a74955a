// How `diff` tells what it has found, for one call or for a generation.
#pragma once

#include "commands/context.h"
#include "graph/import/loaded_model.h"
#include "measure/diagnose/divergence.h"

namespace mpsrun {

struct DiffedCall {
  bool outputs_differ = false;
  std::optional<int64_t> token{};  // The new one that it gives.
};

// If an operator is to blame, it goes into the report and into --repro, and this throws Mismatch.
void report_first_divergence(const Divergences& found, const DiffedCall& call, const LoadedModel& model,
                             const Device& device, const Job& job, Context& context);

// For outputs that differ although none is.
Error every_operator_agrees();

}  // namespace mpsrun
