#include "graph/plan/draft.h"

#include <c10/core/InferenceMode.h>

#include "graph/ir/dead_code.h"
#include "graph/plan/rewrites.h"

namespace mpsrun {

void PlanDraft::apply(bool (*rewrite)(Graph&), const char* step) { apply_any(rewrite, step); }

void PlanDraft::apply(bool (*rewrite)(Graph&, const RewriteContext&), const char* step) {
  context.weights.follow(*specialized.program.graph);
  apply_any([&](Graph& graph) { return rewrite(graph, context); }, step);
}

void PlanDraft::apply_any(const std::function<bool(Graph&)>& rewrite, const char* step) {
  const c10::InferenceMode inference;
  if (specialized.depends_on_layout) return;
  const size_t nodes_before = all_nodes(*specialized.program.graph).size();
  const bool changed = rewrite(*specialized.program.graph);
  // That analyses the whole graph. A rewrite that gave up may have left nodes behind.
  if (changed || all_nodes(*specialized.program.graph).size() != nodes_before)
    remove_dead_code(specialized.program.graph);
  if (changed && step != nullptr && std::ranges::count(steps, step) == 0) steps.emplace_back(step);
}

PlanDraft draft_plan(const Specialized& specialized, const PlanSteps& options, WeightStore& weights) {
  PlanDraft draft{.specialized = specialized, .context = {options, weights}, .steps = {"fixed shapes"}};
  draft.specialized.program = specialized.program.copy();
  weights.follow(*specialized.program.graph);
  draft.apply(merge_views);
  if (options.folded_weights) {
    draft.apply(raise_linear_layers, "folded weights");
    if (!options.has_pointwise_products) draft.apply(raise_convolutions_of_one_pixel, "folded weights");
    draft.apply(merge_views);
  }
  if (options.fused_operators) draft.apply(raise_formulas, "fused operators");
  if (options.folded_weights) draft.apply(fold_scales, "folded weights");
  if (options.fused_operators && options.has_scaled_products) draft.apply(scale_products, "fused operators");
  if (options.attention) {
    draft.apply(fuse_attention, "fused attention");
    draft.apply(merge_views);
    draft.apply(scale_in_attention, "fused attention");
    draft.apply(share_grouped_heads, "fused attention");
  }
  if (options.gathers) draft.apply(gather_rows, "gathered rows");
  if (options.projections) draft.apply(merge_projections, "merged projections");
  if (options.fused_operators) {
    draft.apply(join_rotations, "fused operators");
    draft.apply(fuse_rotary_embeddings, "fused operators");
    draft.apply(fuse_multiply_adds, "fused operators");
    if (options.prefers_recurrent_cells) draft.apply(use_recurrent_cells, "fused operators");
  }
  if (options.folded_weights && options.has_residual_products) draft.apply(move_residual_biases, "folded weights");
  draft.apply(merge_views);
  return draft;
}

}  // namespace mpsrun
