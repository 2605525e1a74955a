// A plan before an engine compiles it: a specialized graph, and the rewrites that it has had so far.
#pragma once

#include "graph/ir/effects.h"
#include "graph/plan/specialize.h"

namespace mpsrun {

// The steps that do not always win, and that --optimize tune therefore tries both ways.
struct PlanSteps {
  bool fused_operators = false;
  bool folded_weights = false;
  bool attention = false;
  bool projections = false;
  bool gathers = false;
  bool channels_last = false;
  bool vendor_kernels = false;  // cuDNN's fused ones, or oneDNN's with packed weights.
  bool kernel_search = false;
  bool replay = false;

  // What the device's kernels decide.
  bool has_grouped_attention = false;
  bool has_pointwise_products = false;  // A 1x1 convolution is as fast as a linear layer.
  bool has_residual_products = false;   // A product without a bias adds a residual for nothing.
  bool prefers_recurrent_cells = false;
};

struct PlanDraft {
  Specialized specialized;  // With a graph of its own.
  Effects effects;
  std::vector<std::string> steps;  // Those that changed something, as the report names them.

  // Does nothing to a graph that depends on layout. A rewrite without a `step` is too small to report.
  void apply(bool (*rewrite)(Graph&), const char* step = nullptr);
};

// Applies the rewrites that serve every engine.
PlanDraft draft_plan(const Specialized& specialized, const PlanSteps& options);

}  // namespace mpsrun
