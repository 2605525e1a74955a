#include "graph/plan/builder.h"
#include "graph/plan/movement.h"
#include "graph/plan/rewrites.h"

namespace mpsrun {
namespace {

bool is_link(const Node* node) {
  return node != nullptr && node->kind() != c10::aten::neg && moves_elements(node) && is_plain(node, node->kind());
}

// For each row of the result, the row of the source that it is. Nothing if a row is torn.
std::optional<at::Tensor> source_rows(const at::Tensor& positions, int64_t width) {
  const at::Tensor offsets = positions.reshape({-1, width}).sub(1);
  const at::Tensor rows = offsets.select(1, 0).floor_divide(width);
  const bool are_whole = offsets.equal(rows.mul(width).unsqueeze(1).add(positions_in({width}).sub(1)));
  return are_whole ? std::optional(rows.to(at::kLong)) : std::nullopt;
}

bool gather(Graph& graph, Node& last) {
  Value* result = last.output();
  Value* source = last.input(0);
  while (is_link(source->node()) && sole_reader(source)) source = source->node()->input(0);
  const Sizes sizes = fixed_sizes(result);
  const Sizes source_sizes = fixed_sizes(source);
  const bool is_chain = source != last.input(0);
  if (!is_chain || sizes.empty() || source_sizes.empty() || sizes.back() != source_sizes.back() ||
      std::ranges::count(sizes, 0) > 0)
    return false;
  const std::optional<Movement> movement = follow_elements(source, result);
  const auto rows = movement && movement->copies > 1 ? source_rows(movement->positions, sizes.back()) : std::nullopt;
  if (!rows) return false;
  Builder builder(graph);
  builder.move_before(last);
  Value* table = builder.reshape(source, {c10::multiply_integers(source_sizes) / sizes.back(), sizes.back()});
  Value* indices = builder.constant(rows->to(options_of(source).device()));
  replace(result,
          builder.reshape(builder.call(c10::aten::index_select, {table, 0, indices}, {rows->numel(), sizes.back()}),
                          sizes));
  return true;
}

}  // namespace

bool gather_rows(Graph& graph) {
  std::vector<Node*> ends = top_nodes(graph);
  std::erase_if(ends, [](Node* node) { return !is_link(node) || is_link(sole_reader(node->output())); });
  bool changed = false;
  for (Node* last : ends) changed = gather(graph, *last) || changed;
  return changed;
}

}  // namespace mpsrun
