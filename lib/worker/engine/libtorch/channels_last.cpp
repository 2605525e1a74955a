#include "engine/libtorch/rewrites.h"
#include "graph/plan/rewriting.h"

namespace mpsrun {

bool use_channels_last(Graph& graph, const RewriteContext& context) {
  bool changed = false;
  for (Node* node : top_nodes(graph)) {
    const auto convolution = as_convolution(*node);
    if (!convolution) continue;
    // Unlike `contiguous`, this also restrides a kernel of 1x1.
    const auto restride = [](const at::Tensor& weight) { return weight.clone(at::MemoryFormat::ChannelsLast); };
    const auto weight = context.weights.repacked(convolution->weight, "channels last", restride);
    if (!weight) continue;
    const torch::jit::WithInsertPoint before(node);
    node->replaceInput(1, insert_tensor(graph, *weight));
    changed = true;
  }
  return changed;
}

}  // namespace mpsrun
