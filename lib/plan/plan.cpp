#include "plan/plan.h"

#include <torch/csrc/jit/passes/dead_code_elimination.h>

#include "plan/rewrites.h"

namespace mpsrun {

Plan make_plan(const Specialized& specialized, const Recipe& recipe, const Device& device, const Stack& inputs) {
  Plan plan{specialized.program.copy(), nullptr, {"fixed shapes"}};
  const Effects effects = effects_of(plan.program);
  const auto apply = [&](bool wanted, bool (*rewrite)(Graph&), const char* step = nullptr) {
    const c10::InferenceMode inference;
    if (!wanted || !rewrite(*plan.program.graph)) return;
    torch::jit::EliminateDeadCode(plan.program.graph);
    if (step != nullptr) plan.steps.emplace_back(step);
  };
  const VendorKernels vendor = recipe.vendor_kernels ? device.vendor_kernels() : VendorKernels::None;
  apply(true, merge_views);
  apply(recipe.attention, fuse_attention, "fused attention");
  apply(recipe.projections, merge_projections, "merged projections");
  apply(recipe.channels_last && vendor != VendorKernels::OneDnn, use_channels_last, "channels-last");
  apply(vendor == VendorKernels::Cudnn, fuse_for_cudnn, "cuDNN fusion");
  apply(vendor == VendorKernels::OneDnn, prepack_for_onednn, "prepacked weights");
  apply(true, reuse_operands);
  plan.operators =
      std::ranges::count_if(all_nodes(*plan.program.graph), [](const Node* node) { return is_operator(*node); });
  plan.executable = std::make_unique<Executable>(plan.program, device, effects);
  if (recipe.replay && specialized.replayable && !effects.changes_inputs && plan.operators > 1 &&
      plan.executable->record(inputs))
    plan.steps.emplace_back("graph replay");
  return plan;
}

}  // namespace mpsrun
