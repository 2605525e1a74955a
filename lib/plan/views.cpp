#include <torch/csrc/jit/ir/constants.h>

#include <numeric>

#include "plan/rewrites.h"
#include "plan/rewriting.h"

namespace mpsrun {
namespace {

// A transposition that only moves dimensions of size 1 keeps the order of the elements.
bool moves_only_ones(const Node& node) {
  Sizes order(sizes_of(node.output()).value_or(Sizes()).size());
  const auto rank = std::ssize(order);
  const auto dimension = [&](int64_t index) { return (index + rank) % rank; };
  std::iota(order.begin(), order.end(), 0);
  if (rank == 0) return true;
  if (node.kind() == c10::aten::permute) {
    std::ranges::transform(torch::jit::toIValue(node.input(1)).value_or(order).toIntVector(), order.begin(), dimension);
  } else {
    std::swap(order[dimension(torch::jit::constant_as<int64_t>(node.input(1)).value_or(0))],
              order[dimension(torch::jit::constant_as<int64_t>(node.input(2)).value_or(0))]);
  }
  const Sizes sizes = sizes_of(node.input(0)).value_or(Sizes());
  std::erase_if(order, [&](int64_t index) { return sizes[index] == 1; });
  return std::ranges::is_sorted(order);
}

bool is_reshape(const Node* node) {
  if (is_plain(node, c10::aten::permute) || is_plain(node, c10::aten::transpose)) return moves_only_ones(*node);
  const auto is = [&](c10::Symbol kind) { return is_plain(node, kind); };
  const std::array kinds{c10::aten::view,    c10::aten::reshape,   c10::aten::flatten, c10::aten::unflatten,
                         c10::aten::squeeze, c10::aten::unsqueeze, c10::aten::view_as, c10::aten::reshape_as};
  return std::ranges::any_of(kinds, is) && dtype_of(node->output()) == dtype_of(node->input(0));
}

// A reshape copies by itself where it must.
bool only_feeds_reshape(const Node* node) {
  return is_plain(node, c10::aten::contiguous) && is_reshape(sole_reader(node->output()));
}

bool makes_new_tensor(const Node& node) {
  static const std::set<std::string> kinds{"aten::_convolution", "aten::conv1d", "aten::conv2d", "aten::linear",
                                           "aten::batch_norm",   "aten::add",    "aten::add_"};
  return kinds.contains(profiled_name(node));
}

}  // namespace

bool merge_views(Graph& graph) {
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    if (!is_reshape(node)) continue;
    Value* source = node->input(0);
    while ((is_reshape(source->node()) && sole_reader(source)) || only_feeds_reshape(source->node()))
      source = source->node()->input(0);
    if (source == node->input(0) && node->kind() != c10::aten::view) continue;
    const torch::jit::WithInsertPoint before(node);
    const Sizes sizes = sizes_of(node->output()).value_or(Sizes());
    changed = changed || source != node->input(0);
    replace(node->output(), sizes == sizes_of(source)
                                ? source
                                : insert_like(*node, c10::aten::reshape, {source, graph.insertConstant(sizes)}));
    node->destroy();
  }
  return changed;
}

bool use_channels_last(Graph& graph) {
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    const auto convolution = as_convolution(*node);
    if (!convolution) continue;
    const torch::jit::WithInsertPoint before(node);
    // Unlike `contiguous`, this also restrides a kernel of 1x1.
    node->replaceInput(1, insert_tensor(graph, convolution->weight.clone(at::MemoryFormat::ChannelsLast)));
    changed = true;
  }
  return changed;
}

bool reuse_operands(Graph& graph) {
  static const std::array kinds{c10::aten::relu,        c10::aten::add,      c10::aten::hardswish,
                                c10::aten::hardsigmoid, c10::aten::hardtanh, c10::aten::silu};
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    if (std::ranges::count(kinds, node->kind()) == 0 || !is_plain(node, node->kind())) continue;
    const Value* operand = node->input(0);
    if (sole_reader(operand) != node || !makes_new_tensor(*operand->node()) ||
        sizes_of(operand) != sizes_of(node->output()) || dtype_of(operand) != dtype_of(node->output())) {
      continue;
    }
    const torch::jit::WithInsertPoint before(node);
    Value* result = insert_like(*node, c10::Symbol::fromQualString(op_name(*node) + '_'), node->inputs());
    name_after(*result->node(), *node);
    replace(node->output(), result);
    node->destroy();
    changed = true;
  }
  return changed;
}

}  // namespace mpsrun
