#include <torch/csrc/jit/ir/constants.h>

#include "graph/plan/rewrites.h"
#include "graph/plan/rewriting.h"

namespace mpsrun {
namespace {

// A transposition that only moves dimensions of size 1 keeps the order of the elements.
bool moves_only_ones(const Node& node, Sizes order) {
  const Sizes sizes = fixed_sizes(node.input(0));
  std::erase_if(order, [&](int64_t index) { return sizes[index] == 1; });
  return std::ranges::is_sorted(order);
}

bool is_reshape(const Node* node) {
  if (const auto order = permutation_of(node)) return moves_only_ones(*node, *order);
  const auto is = [&](c10::Symbol kind) { return is_plain(node, kind); };
  const std::array kinds{c10::aten::view,    c10::aten::reshape,   c10::aten::flatten, c10::aten::unflatten,
                         c10::aten::squeeze, c10::aten::unsqueeze, c10::aten::view_as, c10::aten::reshape_as};
  return std::ranges::any_of(kinds, is) && dtype_of(node->output()) == dtype_of(node->input(0));
}

// A reshape copies by itself where it must.
bool is_copy_for_reshape(const Node* node) {
  if (!is_plain(node, c10::aten::contiguous) && !is_plain(node, c10::aten::clone)) return false;
  const Node* reader = sole_reader(node->output());
  while (permutation_of(reader)) reader = sole_reader(reader->output());
  return is_reshape(reader);
}

// A cache that starts empty is concatenated with the first keys.
Value* only_part_of(Node& node) {
  if (node.kind() != c10::aten::cat || !sizes_of(node.output()) || !sole_reader(node.input(0))) return nullptr;
  Node* list = node.input(0)->node();
  if (list->kind() != c10::prim::ListConstruct) return nullptr;
  for (Value* part : list->inputs()) {
    if (sizes_of(part) == sizes_of(node.output()) && dtype_of(part) == dtype_of(node.output())) return part;
  }
  return nullptr;
}

}  // namespace

bool merge_views(Graph& graph) {
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    if (Value* part = only_part_of(*node)) node->output()->replaceAllUsesWith(part);
    if (is_copy_for_reshape(node)) {
      node->output()->replaceAllUsesWith(node->input(0));
      node->destroy();
      continue;
    }
    if (!is_reshape(node)) continue;
    Value* source = node->input(0);
    while (is_reshape(source->node()) && sole_reader(source)) source = source->node()->input(0);
    if (source == node->input(0) && node->kind() != c10::aten::view) continue;
    const torch::jit::WithInsertPoint before(node);
    const Sizes sizes = fixed_sizes(node->output());
    changed = changed || source != node->input(0);
    replace(node->output(), sizes == sizes_of(source)
                                ? source
                                : insert_like(*node, c10::aten::reshape, {source, graph.insertConstant(sizes)}));
    node->destroy();
  }
  return changed;
}

}  // namespace mpsrun
