#include "graph/adapt/foreign.h"

#include "graph/adapt/selector.h"
#include "graph/adapt/workarounds.h"
#include "graph/runtime/foreign_device.h"

namespace mpsrun {
namespace {

// The device judges copies of the nodes, which keep this mark.
c10::Symbol own_choice_mark() { return c10::Symbol::attr("mpsrun_own_choice"); }

// Marks the work that the model itself puts on the CPU.
void mark_own_choices(const Program& program, const Stack& inputs, const Device& device) {
  const DeviceAnalysis as_written(program, inputs, device, {}, DeviceAnalysis::Reading::AsWritten);
  for (Node* node : all_nodes(*program.graph)) {
    if (is_operator(*node) && as_written.where_it_runs(*node) == RunsOn::Host) node->i_(own_choice_mark(), 1);
  }
}

Refusal refusal_for(const Fallback& fallback) {
  if (!fallback.takes_float64 && !fallback.makes_float64)
    return {fallback.node, RefusalCause::NotLowered, fallback.reason};
  return {fallback.node, fallback.takes_float64 ? RefusalCause::TakesFloat64 : RefusalCause::MakesFloat64,
          "MLX has no float64 on a GPU", fallback.node->hasAttribute(own_choice_mark())};
}

}  // namespace

void load_on_foreign_device(AdaptedModel& adapted, const LoadedModel& model, RefusalPolicy policy) {
  const Device& device = *adapted.device;
  adapted.placed = place(adapted.program.copy(), adapted.inputs, device, {}, *adapted.weights);
  mark_own_choices(adapted.placed.program, adapted.inputs, device);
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
    add_new(*met, judge_refusals(support, model, inputs, device, policy, {}));
  };
  adapted.general = as_foreign(device)->load(adapted.placed.program, judge, Bundling::Off);
}

}  // namespace mpsrun
