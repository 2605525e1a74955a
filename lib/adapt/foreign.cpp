#include "adapt/foreign.h"

#include "adapt/selector.h"
#include "adapt/workarounds.h"
#include "runtime/foreign_device.h"

namespace mpsrun {
namespace {

Refusal refusal_for(const Fallback& fallback) {
  if (fallback.takes_float64) return {fallback.node, RefusalCause::TakesFloat64, "MLX has no float64 on a GPU"};
  if (fallback.makes_float64) return {fallback.node, RefusalCause::MakesFloat64, "MLX has no float64 on a GPU"};
  return {fallback.node, RefusalCause::NotLowered, fallback.reason};
}

}  // namespace

void load_on_foreign_device(AdaptedModel& adapted, const LoadedModel& model, RefusalPolicy policy) {
  const Device& device = *adapted.device;
  adapted.placed = place(adapted.program.copy(), adapted.inputs, device, {});
  Graph& graph = *adapted.placed.program.graph;
  const std::vector<const Node*> requested =
      select_operators(graph, adapted.workarounds.cpu_ops, "--cpu-op", adapted.findings);
  for (Node* node : all_nodes(graph)) {
    if (std::ranges::count(requested, node) == 0) continue;
    keep_on_host(*node);
    add_once(adapted.findings, requested_fallback(*node));
  }

  const auto judge = [&model, &device, policy, inputs = adapted.inputs,
                      met = adapted.later_fallbacks](const std::vector<Fallback>& fallbacks) {
    Support support;
    for (const Fallback& fallback : fallbacks) {
      if (!is_kept_on_host(*fallback.node)) support.refusals.push_back(refusal_for(fallback));
    }
    for (const Finding& finding : judge_refusals(support, model, inputs, device, policy, {})) add_once(*met, finding);
  };
  adapted.general = as_foreign(device)->load(adapted.placed.program, judge);
}

}  // namespace mpsrun
