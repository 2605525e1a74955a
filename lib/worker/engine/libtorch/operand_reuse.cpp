#include "engine/libtorch/rewrites.h"
#include "graph/plan/rewriting.h"

namespace mpsrun {
namespace {

bool makes_new_tensor(const Node& node) {
  static const std::set<std::string> kinds{"aten::_convolution", "aten::conv1d",         "aten::conv2d",
                                           "aten::linear",       "aten::batch_norm",     "aten::add",
                                           "aten::add_",         "mpsrun::packed_linear"};
  return kinds.contains(profiled_name(node));
}

}  // namespace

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
