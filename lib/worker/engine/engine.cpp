#include "engine/engine.h"

#include "graph/plan/stores.h"

namespace mpsrun {

namespace {

bool mutates_state(const Program& program) {
  const std::set<const Value*> written = written_in_call(program.graph);
  return std::ranges::any_of(written, [](const Value* value) {
    return value->node()->kind() == c10::prim::GetAttr && !value->type()->is_module();
  });
}

}  // namespace

int64_t count_operators(Graph& graph) {
  return std::ranges::count_if(all_nodes(graph), [](const Node* node) { return is_operator(*node); });
}

Plan finished_plan(const PlanDraft& draft, const Guards& guards) {
  const Specialized& specialized = draft.specialized;
  const std::vector<Store> stores = stores_of(*specialized.program.graph);
  Plan plan{.program = specialized.program, .executable = nullptr, .steps = draft.steps};
  plan.has_late_guards = !guards.measurements.empty();
  plan.defers_stores = !stores.empty();
  if (stores.empty()) {
    const Effects& effects = specialized.effects;
    plan.is_repeatable = !effects.changes_inputs && (!effects.keeps_state || !mutates_state(plan.program));
  } else {
    plan.is_repeatable = std::ranges::all_of(stores, &Store::is_repeatable);
    for (const Store& store : stores)
      plan.copied_state_bytes += store.is_in_place() ? 0 : static_cast<int64_t>(store.bytes());
    plan.program = with_inline_stores(writing_in_place(plan.program));
    plan.steps.insert(plan.steps.begin() + 1, "pure updates");
  }
  plan.operators = count_operators(*plan.program.graph);
  return plan;
}

PlanSteps steps_for_any_engine() {
  return {.fused_operators = true, .folded_weights = true, .attention = true, .projections = true, .gathers = true};
}

}  // namespace mpsrun
