#include "graph/plan/builder.h"
#include "graph/plan/rewrites.h"

namespace mpsrun {
namespace {

// A tensor with no dimensions may be on the host, where only plain arithmetic takes it.
bool suits_addcmul(const Value* operand, const Value* result) {
  return !sizes_of(operand).value_or(Sizes()).empty() && dtype_of(operand) == dtype_of(result);
}

bool fuse(Builder& builder, Node& sum, size_t side) {
  Value* result = sum.output();
  Node* product = sum.input(side)->node();
  if (!is_plain(product, c10::aten::mul) || product->inputs().size() != 2 || sole_reader(product->output()) != &sum)
    return false;
  const std::array operands{sum.input(1 - side), product->input(0), product->input(1)};
  if (!std::ranges::all_of(operands, [&](const Value* operand) { return suits_addcmul(operand, result); }))
    return false;
  builder.move_before(sum);
  replace(result, builder.call(c10::aten::addcmul, {operands[0], operands[1], operands[2]}, fixed_sizes(result)));
  return true;
}

}  // namespace

bool fuse_multiply_adds(Graph& graph, const RewriteContext& context) {
  Builder builder(graph);
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    if (!is_unscaled(node, c10::aten::add)) continue;
    const c10::ScalarType dtype = dtype_of(node->output()).value_or(at::kLong);
    if (c10::isFloatingType(dtype) && (dtype != at::kHalf || context.steps.has_wider_reference))
      changed = fuse(builder, *node, 1) || fuse(builder, *node, 0) || changed;
  }
  return changed;
}

}  // namespace mpsrun
