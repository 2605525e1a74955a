#include "engine/libtorch/rewrites.h"
#include "graph/plan/guards.h"
#include "graph/plan/rewriting.h"

namespace mpsrun {
namespace {

// A shortcut's own convolution would add its bias in a kernel of its own, so the fused one takes it over.
void take_bias_of(Value* shortcut, Convolution& convolution) {
  const auto other = sole_reader(shortcut) ? as_convolution(*shortcut->node()) : std::nullopt;
  if (!other || !other->bias || !can_be_guarded(growth_of(*other))) return;
  convolution.bias = convolution.bias ? convolution.bias->add(*other->bias) : *other->bias;
  const torch::jit::WithInsertPoint before(shortcut->node());
  shortcut->node()->replaceInput(2, shortcut->owningGraph()->insertConstant(c10::IValue()));
}

bool fuse(Node& node, Convolution convolution) {
  const auto residual = residual_after(node.output());
  Node* relu = sole_reader(residual ? residual->sum->output() : node.output());
  // libtorch has faster kernels of its own for depthwise convolutions.
  if (!is_plain(relu, c10::aten::relu) || !relu->output()->hasUses() || convolution.groups != 1 ||
      convolution.weight.scalar_type() == at::kDouble || !can_be_guarded(growth_of(convolution)))
    return false;
  Graph& graph = *node.owningGraph();
  const torch::jit::WithInsertPoint before(relu);
  std::vector<Value*> inputs{node.input(0), node.input(1)};
  if (residual) {
    take_bias_of(residual->other, convolution);
    inputs.insert(inputs.end(), {residual->other, graph.insertConstant(1)});
  }
  inputs.push_back(
      insert_tensor(graph, convolution.bias.value_or(convolution.weight.new_zeros({convolution.weight.size(0)}))));
  for (const Sizes& pair : {convolution.stride, convolution.padding, convolution.dilation})
    inputs.push_back(graph.insertConstant(pair));
  inputs.push_back(graph.insertConstant(convolution.groups));
  Value* fused =
      insert_like(node, c10::Symbol::aten(residual ? "cudnn_convolution_add_relu" : "cudnn_convolution_relu"), inputs);
  name_after(*fused->node(), node);
  const Growth growth = growth_of(convolution);
  const auto added = residual ? std::optional<size_t>(2) : std::nullopt;
  set_growth(*fused->node(), growth, added);
  require_no_nan(*fused->node(), growth, added);
  replace(relu->output(), fused);
  relu->destroy();
  if (residual) residual->sum->destroy();
  return true;
}

}  // namespace

bool fuse_for_cudnn(Graph& graph) {
  std::vector<Node*> nodes = top_nodes(graph);
  std::erase_if(nodes, [](Node* node) { return !as_convolution(*node); });
  bool changed = false;
  for (Node* node : nodes) {
    if (const auto convolution = as_convolution(*node)) changed = fuse(*node, *convolution) || changed;
  }
  return changed;
}

}  // namespace mpsrun
