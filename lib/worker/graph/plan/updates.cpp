#include "graph/plan/updates.h"

#include "graph/ir/operator_kinds.h"
#include "graph/plan/rewriting.h"

namespace mpsrun {
namespace {

c10::Symbol restoring_mark() { return c10::Symbol::attr("mpsrun_restores_form"); }

bool is_simple_update(const Node& node) {
  static const OperatorNames names(
      "relu add sub mul div hardswish hardsigmoid hardtanh silu sigmoid tanh leaky_relu masked_fill fill zero triu "
      "tril");
  return names.has(node) && op_name(node).ends_with('_') && is_operator(node) && is_tensor(node.input(0));
}

bool has_target_to_itself(const Node& update) {
  const Value* target = update.input(0);
  const auto leaves_no_alias = [&](const torch::jit::Use& use) {
    return !use.user->isBefore(&update) || reads_only_metadata(*use.user) || makes_new_tensors(*use.user) ||
           restores_shape_or_dtype(*use.user);
  };
  const Node& maker = *target->node();
  return (makes_new_tensors(maker) || restores_shape_or_dtype(maker)) &&
         std::ranges::all_of(target->uses(), leaves_no_alias);
}

void make_plain(Node& update) {
  Graph& graph = *update.owningGraph();
  const torch::jit::WithInsertPoint before(&update);
  Value* target = update.input(0);
  Value* result = insert_like(update, c10::Symbol::aten(OperatorNames::plain_name(update)), update.inputs());
  if (result->node()->maybeSchema() == nullptr) {
    result->node()->destroy();
    return;
  }
  // Specializing drops these wherever the shape and the dtype are fixed and already right.
  Value* dtype = graph.insert(c10::prim::dtype, {target});
  Value* cast = graph.insert(c10::aten::to, {result, dtype}, {}, update.sourceRange());
  Value* restored = graph.insert(c10::aten::view_as, {cast, target}, {}, update.sourceRange());
  for (Value* added : {dtype, cast, restored}) added->node()->i_(restoring_mark(), 1);
  update.output()->replaceAllUsesWith(restored);
  target->replaceAllUsesAfterNodeWith(&update, restored);
  update.destroy();
}

}  // namespace

// Outside blocks only: there the run that specializes proves that the update's dtypes are allowed.
void remove_simple_updates(Graph& graph) {
  for (Node* node : top_nodes(graph)) {
    if (is_simple_update(*node) && has_target_to_itself(*node)) make_plain(*node);
  }
}

bool restores_shape_or_dtype(const Node& node) { return node.hasAttribute(restoring_mark()); }

}  // namespace mpsrun
