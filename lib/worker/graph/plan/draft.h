// A plan before an engine compiles it: a specialized graph, and the rewrites that it has had so far.
#pragma once

#include "graph/ir/effects.h"
#include "graph/plan/specialize.h"
#include "graph/runtime/weight_store.h"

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
  bool bundles = false;

  // What the device's kernels decide.
  bool has_grouped_attention = false;
  bool has_pointwise_products = false;  // A 1x1 convolution is as fast as a linear layer.
  bool has_residual_products = false;   // A product without a bias adds a residual for nothing.
  bool has_scaled_products = false;     // addmm takes a factor for nothing.
  bool prefers_recurrent_cells = false;

  // The model was cast, and is held to the uncast one. So a kernel need not overflow where half precision would.
  bool has_wider_reference = false;

  // The plan is a step of a loop, whose caller refuses results that are not finite. Guards would wait for the device in
  // each step, so it has none, and its dry runs are sketched.
  bool is_step_of_loop = false;
};

// What a rewrite may need beside the graph.
struct RewriteContext {
  const PlanSteps& steps;
  WeightStore& weights;
};

struct PlanDraft {
  Specialized specialized;  // With a graph of its own.
  RewriteContext context;
  std::vector<std::string> steps;  // Those that changed something, as the report names them.

  // Does nothing to a graph that depends on layout. A rewrite without a `step` is too small to report.
  void apply(bool (*rewrite)(Graph&), const char* step = nullptr);
  void apply(bool (*rewrite)(Graph&, const RewriteContext&), const char* step = nullptr);
  void apply_any(const std::function<bool(Graph&)>& rewrite, const char* step);
};

// Applies the rewrites that serve every engine. `options` must outlive the draft.
PlanDraft draft_plan(const Specialized& specialized, const PlanSteps& options, WeightStore& weights);

}  // namespace mpsrun
