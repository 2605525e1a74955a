#include "engine/libtorch/rewrites.h"
#include "graph/plan/rewriting.h"

namespace mpsrun {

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

}  // namespace mpsrun
