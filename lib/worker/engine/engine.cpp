#include "engine/engine.h"

namespace mpsrun {
namespace {

// Merging and packing keep a second copy of weights. A model this large does not wait for dispatches anyway.
constexpr size_t most_copied_bytes = size_t{512} << 20U;

size_t constant_bytes(Graph& graph) {
  size_t bytes = 0;
  for (const Node* node : graph.nodes()) {
    const auto constant = constant_tensor(*node);
    if (constant) bytes += constant->numel() * constant->element_size();
  }
  return bytes;
}

}  // namespace

int64_t count_operators(Graph& graph) {
  return std::ranges::count_if(all_nodes(graph), [](const Node* node) { return is_operator(*node); });
}

PlanSteps steps_for_any_engine(const Program& specialized) {
  const bool may_copy_weights = constant_bytes(*specialized.graph) <= most_copied_bytes;
  return {.fused_operators = true,
          .folded_weights = may_copy_weights,
          .attention = true,
          .projections = may_copy_weights,
          .gathers = true};
}

}  // namespace mpsrun
