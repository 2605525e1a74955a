#include "engine/engine.h"

namespace mpsrun {

int64_t count_operators(Graph& graph) {
  return std::ranges::count_if(all_nodes(graph), [](const Node* node) { return is_operator(*node); });
}

PlanSteps steps_for_any_engine() {
  return {.fused_operators = true, .folded_weights = true, .attention = true, .projections = true, .gathers = true};
}

}  // namespace mpsrun
